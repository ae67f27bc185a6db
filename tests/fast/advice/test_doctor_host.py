"""The port through which doctor reads a host's own files."""

import os

from hosttune.machine.live.host import LARGEST_BYTES, LiveHost


def test_only_text_files_are_read(tmp_path):
    (tmp_path / "saved-on-windows").write_bytes(b"\xef\xbb\xbf[Service]\r\nA=1\r\n")
    (tmp_path / "program").write_bytes(b"\x7fELF\0\0")
    (tmp_path / "masked").symlink_to(os.devnull)
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    host = LiveHost()
    texts = {name: host.read(f"{tmp_path}/{name}") for name in [*host.list(tmp_path), "absent"]}
    assert texts == {
        "saved-on-windows": "[Service]\nA=1\n",
        "masked": "",
        **dict.fromkeys(["program", "folder", "pipe", "absent"]),
    }


def test_a_huge_file_is_cut_short(tmp_path):
    (tmp_path / "huge").write_text("x" * (LARGEST_BYTES + 1))
    assert len(LiveHost().read(f"{tmp_path}/huge")) == LARGEST_BYTES


def test_an_open_folder_exposes_its_files_unless_it_is_sticky(tmp_path):
    folder = tmp_path.resolve() / "folder"
    folder.mkdir()
    (folder / "config").touch(0o644)
    (tmp_path / "link").symlink_to(folder / "config")

    def open_to_all():
        exposures = LiveHost().exposures(f"{tmp_path}/link")
        return [path for path, how in exposures if "everyone" in how]

    folder.chmod(0o777)
    assert open_to_all() == [str(folder)]
    folder.chmod(0o1777)
    assert open_to_all() == []
