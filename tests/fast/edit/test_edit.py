"""`hosttune edit`, with scripts for editors and a pseudo-terminal for its questions."""

import errno
import fcntl
import os
import pty
import re
import select
import shlex
import signal
import stat
import struct
import subprocess
import sys
import termios
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from hosttune.errors import Incomplete, NeedsRoot
from hosttune.install.unit_files import SERVICE, TIMER, render_unit
from hosttune.machine.live.files import LOCK_PATH, LiveState
from hosttune.machine.recorded.files import RecordedState
from tests.fast.box import PEAK, REFERENCE, ROOT, cli
from tests.fast.journal import Journal

CI = "4-15,20-31"
SLOWER, TYPO = "swap('4.5 GHz', '4 GHz')", "swap('max_frequency', 'max_frequncy')"
MENDED = "swap('max_frequncy', 'max_frequency')"
SAVE, AGAIN = "Save and apply it?", "Edit it again?"

# Each start runs the next of the steps, with the copy as `path`.
EDITOR = """\
#!{python} -IS
import os, pathlib, signal, sys, time
path, starts = pathlib.Path(sys.argv[-1]), pathlib.Path(__file__ + ".starts")
def swap(old, new, path=path):
    assert old.encode() in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
with starts.open("a") as file:
    print(sys.argv[1:-1], file=file)
exec({steps!r}[len(starts.read_text().splitlines()) - 1])
"""


@pytest.fixture
def box(box):
    box.apply()
    return box


@pytest.fixture(autouse=True)
def editor(tmp_path_factory, monkeypatch):
    """editor(STEP...) sets $EDITOR. It returns a function that lists each start's options."""
    for variable in ("VISUAL", "EDITOR"):
        monkeypatch.delenv(variable, raising=False)

    def install(*steps, name="my editor"):
        script = tmp_path_factory.mktemp("editor") / name
        script.write_text(EDITOR.format(python=sys.executable, steps=steps))
        script.chmod(0o755)
        monkeypatch.setenv("EDITOR", shlex.quote(str(script)))
        starts = Path(f"{script}.starts")
        return lambda: starts.read_text().splitlines() if starts.exists() else []

    return install


def as_in_a_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a suite in the background inherits it as ignored


class Terminal:
    def __init__(self, box, *words):
        self.keyboard, theirs = pty.openpty()
        options = ["-c", box.config_path, "--machine", box.path]
        self.child = subprocess.Popen(
            [sys.executable, "-m", "hosttune", "edit", *options, *words],
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            cwd=ROOT,
            env={**os.environ, "NO_COLOR": "1"},
            start_new_session=True,
            preexec_fn=as_in_a_terminal,
        )
        os.close(theirs)

    def until(self, text=None):
        """What was printed since the last call, up to this text or else to the end."""
        shown = ""
        with suppress(OSError):  # the other side has closed
            while text is None or text not in shown:
                assert select.select([self.keyboard], [], [], 120)[0], shown
                shown += os.read(self.keyboard, 65536).decode(errors="replace")
        assert (text or "") in shown and "Traceback" not in shown, shown
        return shown

    def answer(self, question, keys):
        shown = self.until(question)
        os.write(self.keyboard, keys)
        return shown

    def end(self, code):
        shown = self.until()
        assert self.child.wait() == code, shown
        return shown


@pytest.fixture
def terminal(box):
    opened = []
    yield lambda *words: opened.append(Terminal(box, *words)) or opened[-1]
    for each in opened:
        each.child.kill()
        each.child.wait()
        os.close(each.keyboard)


def copies(box):
    return sorted(box.config_path.parent.glob("hosttune-edit-*/*"))


def cap(box):
    return next(khz for khz, cpus in box.policies().items() if cpus == CI)


def is_untouched(box):
    return (box.config_path.read_text(), cap(box)) == (REFERENCE, 4_500_000)


def way_on(text):
    """The words of the last command that the text advises."""
    return shlex.split(re.findall(r"`(?:sudo )?hosttune (edit .*)` goes on", text)[-1])


def draft(box, text):
    path = box.path.with_name("draft.yaml")
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


# At a terminal.


def test_nothing_is_saved_before_the_answer(box, editor, terminal):
    editor(SLOWER + "; swap('forgejo-runner,', 'forgejo-runner, sglan*,')", "swap(' sglan*,', '')")
    session = terminal()
    shown = session.answer(SAVE, b"what\n")
    assert "+    max_frequency: 4 GHz" in shown
    assert f"{CI}: max_frequency 4.5 GHz -> 4 GHz" in shown
    assert re.search("warning: the pass would exit 3: .*sglang matches lanes", shown)
    assert is_untouched(box)
    session.answer(SAVE, b"e\n")
    assert "exit 3" not in session.answer(SAVE, b" Yes\n")
    session.end(0)
    assert box.config_path.read_text() == REFERENCE.replace("4.5 GHz", "4 GHz")
    assert (cap(box), copies(box), box.apply()) == (4_000_000, [], [])


def test_a_refused_copy_is_opened_again_at_its_line(box, editor, terminal):
    starts = editor(f"{SLOWER}; {TYPO}", MENDED, name="vim.basic")
    session = terminal()
    shown = session.until(AGAIN)
    assert f"{copies(box)[0]}:11:5: lanes.ci.max_frequncy: unknown key" in shown
    os.write(session.keyboard, b"\n")
    session.answer(SAVE, b"y\n")
    session.end(0)
    assert (starts(), cap(box), copies(box)) == (["[]", "['+11']"], 4_000_000, [])


def test_a_copy_that_was_given_up_can_be_taken_up_again(box, editor, terminal):
    editor(f"{SLOWER}; {TYPO}", MENDED)
    session = terminal()
    session.answer(AGAIN, b"n\n")
    words = way_on(session.end(2))
    assert is_untouched(box) and [words[-1]] == [*map(str, copies(box))]
    session = terminal(*words[-2:])
    session.answer(AGAIN, b"y\n")
    session.answer(SAVE, b"y\n")
    session.end(0)
    assert (cap(box), copies(box)) == (4_000_000, [])


@pytest.mark.parametrize(("keys", "code"), [(b"\n", 0), (b"\x03", 130), (b"\x04", 130)])
def test_any_answer_but_yes_keeps_the_copy(box, editor, terminal, keys, code):
    editor(SLOWER)
    session = terminal()
    session.answer(SAVE, keys)
    words = way_on(session.end(code))
    assert is_untouched(box)
    assert cli(*words, "--yes").exit_code == 0
    assert (cap(box), copies(box)) == (4_000_000, [])


def test_ctrl_c_is_the_editors_own_key(box, editor, terminal):
    editor(f"try:\n print('open', flush=True); time.sleep(99)\nexcept KeyboardInterrupt: {SLOWER}")
    session = terminal()
    session.answer("open", b"\x03")
    session.answer(SAVE, b"y\n")
    session.end(0)
    assert cap(box) == 4_000_000


def test_a_change_while_the_question_waits_is_not_overwritten(box, editor, terminal):
    editor(SLOWER)
    session = terminal()
    session.until(SAVE)
    box.edit("400 W", "450 W")
    os.write(session.keyboard, b"y\n")
    assert "was changed by someone else" in session.end(2)
    assert box.config_path.read_text() == REFERENCE.replace("400 W", "450 W")
    assert "4 GHz" in copies(box)[0].read_text() and cap(box) == 4_500_000


def test_with_no_editor_set_it_takes_the_systems(box, editor, terminal, monkeypatch):
    editor(SLOWER, name="nano")
    monkeypatch.setenv("PATH", os.path.dirname(shlex.split(os.environ.pop("EDITOR"))[0]))
    terminal("--yes").end(0)
    assert cap(box) == 4_000_000


# The editor.


def test_visual_comes_first_and_no_shell_reads_it(box, editor, monkeypatch):
    starts = editor(SLOWER)
    monkeypatch.setenv("VISUAL", os.environ["EDITOR"] + " --wait 'a b' $HOME ;")
    monkeypatch.setenv("EDITOR", "false")
    box.run("edit", "--yes")
    assert (starts(), cap(box)) == (["['--wait', 'a b', '$HOME', ';']"], 4_000_000)


@pytest.mark.parametrize(
    ("value", "says"),
    [
        (" ", "no editor is set"),
        ("no-such-editor -w", "there is no editor 'no-such-editor' ($EDITOR)"),
        ("vi 'open", "$EDITOR has an open quote"),
        ("false", "exited with 1"),
    ],
)
def test_an_editor_that_does_not_work_changes_nothing(box, monkeypatch, value, says):
    monkeypatch.setenv("EDITOR", value)
    result = box.run("edit", "--yes", code=2)
    assert says in result.stderr and not result.stdout
    assert is_untouched(box) and not copies(box)


@pytest.mark.parametrize(
    ("step", "code", "says", "kept"),
    [
        ("pass", 0, "is unchanged", 0),
        ("path.unlink()", 2, "cannot be read", 0),
        ("path.write_text('')", 2, "hosttune.yaml:1:1", 1),
        (TYPO, 2, "max_frequncy: unknown key", 1),
        ("swap('cores: 0-3', 'cores: 0-99')", 2, "lanes.protected.cores", 1),
        ("swap('400 W', '9000 W')", 2, "power_limit", 1),
        (f"{SLOWER}; sys.exit(1)", 2, "exited with 1", 1),
        (f"{SLOWER}; os.kill(os.getpid(), 9)", 2, "ended by signal 9", 1),
        (f"{SLOWER}; signal.signal(2, signal.SIG_DFL); os.kill(os.getpid(), 2)", 130, "", 1),
    ],
)
def test_a_copy_is_kept_exactly_if_it_holds_work(box, editor, step, code, says, kept):
    editor(step)
    before = box.config_path.stat().st_ino
    result = box.run("edit", "--yes", code=code)
    assert says in result.stderr and not result.stdout
    assert is_untouched(box) and box.config_path.stat().st_ino == before
    assert len(copies(box)) == len([*box.path.parent.glob("hosttune-edit-*")]) == kept
    assert all(way_on(result.stderr)[-1] == str(copy) for copy in copies(box))


def test_without_a_terminal_it_needs_yes(box, editor):
    starts = editor(SLOWER)
    for words in ([], ["--from", draft(box, REFERENCE + "metrics: true\n")]):
        assert "add --yes" in box.run("edit", *words, code=2).stderr
    assert is_untouched(box) and not (starts() or copies(box))


def test_whoever_may_not_write_learns_it_before_the_editor_opens(box, editor, monkeypatch):
    starts = editor(SLOWER)
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: box.config_path.stat().st_uid + 1)
        assert "run this with sudo" in box.run("edit", "--yes", code=3).stderr

    def refuse(_):
        raise NeedsRoot("the lock cannot be taken", "changing the host needs root")

    monkeypatch.setattr(RecordedState, "lock", refuse)
    assert "needs root" in box.run("edit", "--yes", code=3).stderr
    assert not (starts() or copies(box))


def test_of_two_edits_at_once_the_later_to_save_stops(box, editor):
    other = [sys.executable, "-m", "hosttune", "edit", "--yes", "--machine", str(box.path)]
    other += ["-c", str(box.config_path), "--from", str(draft(box, REFERENCE + "# theirs\n"))]
    editor(f"{SLOWER}; import subprocess; subprocess.run({other!r}, cwd={str(ROOT)!r}, check=True)")
    assert "was changed by someone else" in box.run("edit", "--yes", code=2).stderr
    assert (box.config_path.read_text(), cap(box)) == (REFERENCE + "# theirs\n", 4_500_000)
    editor("pass")
    assert way_on(box.run("edit", "--yes").stderr)[-1] == str(*copies(box))


# The file.


def test_a_link_stays_and_its_target_is_replaced_in_one_step(box, editor, tmp_path):
    (target := tmp_path / "repository/lanes.yaml").parent.mkdir()
    box.config_path.rename(target)
    box.config_path.symlink_to("repository/lanes.yaml")
    editor(SLOWER)
    with target.open() as reader:
        box.run("edit", "--yes")
        assert reader.read() == REFERENCE
    assert box.config_path.is_symlink() and "4 GHz" in target.read_text()
    assert [*target.parent.iterdir()] == [target]


@pytest.mark.parametrize("mode", [0o600, 0o440, 0o664])
def test_owner_and_mode_stay_and_the_copy_is_private(box, editor, mode):
    if os.geteuid() == 0:
        os.chown(box.config_path, 1234, 5678)
    box.config_path.chmod(mode)
    before = box.config_path.stat()
    private = "assert not (path.stat().st_mode | path.parent.stat().st_mode) & 0o77"
    editor(f"{private}; {SLOWER}; path.chmod(0o666)")
    box.run("edit", "--yes")
    after = box.config_path.stat()
    assert (after.st_uid, after.st_gid) == (before.st_uid, before.st_gid)
    assert (stat.S_IMODE(after.st_mode), cap(box)) == (mode, 4_000_000)


@pytest.mark.parametrize("holder", ["file", "folder"])
def test_an_acl_is_neither_lost_nor_gained(box, editor, holder):
    own, inherited = "system.posix_acl_access", "system.posix_acl_default"
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # one more reader
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    box.config_path.chmod(0o640)
    try:
        os.setxattr(
            *((box.config_path, own) if holder == "file" else (box.path.parent, inherited)), acl
        )
    except OSError:
        pytest.skip("this filesystem has no ACLs")
    editor(SLOWER)
    box.run("edit", "--yes")
    found = [os.getxattr(box.config_path, own)] if own in os.listxattr(box.config_path) else []
    assert found == ([acl] if holder == "file" else [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_bytes_stay_as_they_are(box, editor, encoding):
    data = (REFERENCE + "# café").replace("\n", "\r\n").encode(encoding)
    result = box.run("edit", "--yes", "--from", draft(box, data))
    assert box.config_path.read_bytes() == data
    assert result.stdout.endswith("+# café\n\nno setting would change\n")
    editor(f"assert path.read_bytes() == {data!r}")
    assert "is unchanged" in box.run("edit", "--yes").stderr


@pytest.mark.parametrize("text", [b"", b"\xff\0[", b"#" * (2 << 20)], ids=["empty", "junk", "huge"])
def test_a_refused_config_is_named_and_can_be_replaced(box, editor, text):
    box.config_path.write_bytes(text)
    editor("pass")
    assert f"{box.config_path}:1:" in box.run("edit", "--yes", code=2).stderr
    box.run("edit", "--yes", "--from", draft(box, REFERENCE))
    assert is_untouched(box) and not copies(box)


def test_with_no_config_it_starts_from_the_draft(box, editor, tmp_path):
    box.config_path = tmp_path / "new/folder/hosttune.yaml"
    editor("sys.exit(1)", "pass")
    box.run("edit", "--yes", code=2)
    assert not [*box.config_path.parent.iterdir()]
    expected = cli("init", "--machine", box.path).stdout
    umask = os.umask(0o077)
    try:
        box.run("edit", "--yes")
    finally:
        os.umask(umask)
    assert box.config_path.read_text() == expected
    assert stat.S_IMODE(box.config_path.stat().st_mode) == 0o644
    box.run("check")


@pytest.mark.parametrize("name", ["folder", "pipe", "loop", "absent/", "box.json/below"])
def test_only_a_regular_file_is_replaced(box, tmp_path, name):
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    source, box.config_path = box.config_path, f"{tmp_path}/{name}"
    before = sorted(tmp_path.rglob("*"))
    assert "name the config with -c" in box.run("edit", "--yes", "--from", source, code=2).stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_a_full_disk_leaves_the_config_whole_and_keeps_the_copy(box, editor, monkeypatch):
    def replace(source, target, real=os.replace):
        if target == str(box.config_path):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    editor(SLOWER)
    assert "cannot be replaced: No space" in box.run("edit", "--yes", code=3).stderr
    assert is_untouched(box) and "4 GHz" in copies(box)[0].read_text()
    assert not [*box.path.parent.glob(".*")]


# --from, and the pass.


def test_a_refused_file_is_named_by_its_own_path(box):
    path = draft(box, REFERENCE.replace("max_frequency", "max_frequncy"))
    assert box.run("edit", "--yes", "--from", path, code=2).stderr.startswith(f"{path}:11:5: ")
    assert is_untouched(box) and path.exists() and not copies(box)


def test_what_came_through_a_pipe_is_kept(box):
    reader, writer = os.pipe()
    os.write(writer, b"version: 2\n")
    os.close(writer)
    result = box.run("edit", "--yes", "--from", f"/dev/fd/{reader}", code=2)
    os.close(reader)
    assert Path(way_on(result.stderr)[-1]).read_text() == "version: 2\n"


@pytest.mark.parametrize(
    ("source", "says"),
    [("previous", "a recording keeps no"), ("previuos", "does not exist"), ("", "give previous")],
)
def test_a_source_that_is_not_there_is_refused(box, source, says):
    assert says in box.run("edit", "--yes", "--from", source, code=2).stderr


def test_a_recording_never_edits_the_hosts_own_config(box):
    result = cli("edit", "--yes", "--machine", box.path, "--from", box.config_path)
    assert result.exit_code == 2 and "name another with -c" in result.stderr


def test_the_same_text_is_applied_only_if_the_host_differs(box):
    assert "is unchanged" in box.run("edit", "--yes", "--from", draft(box, REFERENCE)).stderr
    box.set_policies(CI, "scaling_max_freq", 5_000_000)
    box.run("edit", "--yes", "--from", draft(box, REFERENCE))
    assert is_untouched(box)


def test_what_cannot_be_set_is_foretold_and_exits_3(box):
    path = draft(box, REFERENCE.replace("cores: rest", "cores: rest\n    units: [apii.service]"))
    lines = box.run("edit", "--yes", "--from", path, code=3).stderr.splitlines()
    assert [line.partition(":")[0] for line in lines if "apii" in line] == ["warning", "error"]
    assert box.config_path.read_text() == path.read_text()


@pytest.mark.parametrize("pause", [("pause", "1h"), ("revert",)])
def test_a_pause_stays_in_force_and_is_said_first(box, editor, pause):
    box.run(*pause)
    before = box.policies()
    editor(SLOWER)
    assert box.run("edit", "--yes").stderr.startswith("warning: paused")
    assert box.policies() == before
    box.run("resume")
    box.apply()
    assert box.policies() == {PEAK: "0-3,16-19", 4_000_000: CI}


def test_the_shell_completes_names_and_files():
    def completions(typed):
        words = {"COMP_WORDS": f"hosttune edit --from {typed}", "COMP_CWORD": "3"}
        return cli(env={"_HOSTTUNE_COMPLETE": "bash_complete", **words}).stdout.split()

    assert (completions("pr"), completions("dr")) == (["plain,previous"], ["file,dr"])


# As on a real host, with a journal and the kept configs.


@pytest.fixture
def host(box, tmp_path_factory, monkeypatch):
    """host(WORD...) runs a command with no -c. The installed units apply the box's config."""
    journal = Journal(tmp_path_factory.mktemp("journal"))
    unit = render_unit(SERVICE, ["/usr/bin/hosttune"], str(box.config_path))
    box.put({f"/etc/systemd/system/{SERVICE}": unit})
    box.add_unit(TIMER, {"active_state": "active"})
    monkeypatch.setattr("hosttune.machine.live.LiveMachine", lambda: journal.machine(box))
    monkeypatch.setattr("hosttune.cli.history.Journalctl", journal.journalctl)
    monkeypatch.setattr("hosttune.cli.edit.LiveConfigs", journal.configs)
    monkeypatch.setenv("SUDO_USER", "alice")

    def run(*words, code=0):
        monkeypatch.setattr(sys, "argv", ["hosttune", *map(str, words)])
        with journal:
            result = cli(*words)
        assert result.exit_code == code, result.stdout + result.stderr
        return result

    for text in ("# first\n", ""):
        run("edit", "--yes", "--from", draft(box, REFERENCE + text))
    for copy in copies(box):  # the box's own pass kept no config
        copy.unlink()
    yield run
    journal.socket.close()


def test_previous_undoes_an_edit_and_the_history_says_who(box, editor, host):
    editor(SLOWER)
    host("edit", "--yes")
    saved, changed = host("history").stdout.splitlines()[-2:]
    assert re.search(r"4.5 GHz -> 4 GHz.*config.*by alice \(hosttune edit\)", changed)
    slower = re.search(r"saved \S+ as config (\w+), in place of \w+  by alice", saved)[1]
    host("edit", "--yes", "--from", "previous")
    assert is_untouched(box)
    host("edit", "--yes", "--from", slower[:6].upper())
    assert (cap(box), copies(box)) == (4_000_000, [])
    assert "no kept configs" in host("edit", "--yes", "--from", "0000000", code=2).stderr


@pytest.mark.parametrize("text", ["lanes: [", REFERENCE.replace("4.5 GHz", "3 GHz"), None])
def test_previous_is_the_config_from_before_an_edit_that_was_not_applied(box, host, text):
    box.config_path.write_text(text) if text else box.config_path.unlink()
    assert "the config that was applied last" in host("edit", "-y", "--from", "previous").stderr
    assert is_untouched(box)
    assert [copy.read_text() for copy in copies(box)] == ([text] if text else [])


def test_another_config_than_that_of_the_units_is_warned_of(box, editor, host):
    editor(SLOWER)
    result = host("edit", "--yes", "-c", draft(box, REFERENCE))
    assert result.stderr.startswith(f"warning: the installed units apply {box.config_path}")


def test_only_the_thread_that_holds_the_lock_may_take_it_again(tmp_path, monkeypatch):
    def try_once(descriptor):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Incomplete("held") from None

    def take():
        with suppress(Incomplete), state.lock():
            taken.append(threading.current_thread())

    monkeypatch.setattr("hosttune.machine.live.files._wait_for_lock", try_once)
    state, taken = LiveState(str(tmp_path)), []
    with state.lock():
        take()
        (other := threading.Thread(target=take)).start()
        other.join()
        assert state.locked and taken == [threading.current_thread()]
    with open(f"{tmp_path}{LOCK_PATH}") as file:
        try_once(file)
