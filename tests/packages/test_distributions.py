"""`apt install` in a chroot of each distribution. It has none of this machine's /run or /sys.

Ubuntu's archive cannot be reached everywhere, so PACKAGE_SUITES has to ask for jammy and noble.
"""

import os
import shutil

import pytest

from tests.packages.artifacts import UNITS, deb, run

SUITES = {
    "bookworm": ("debian", "3.11"),
    "trixie": ("debian", "3.13"),
    "jammy": ("ubuntu", "3.10"),
    "noble": ("ubuntu", "3.12"),
}
WANTED = os.environ.get("PACKAGE_SUITES", "bookworm trixie").split()


@pytest.fixture(params=WANTED)
def suite(request):
    return request.param


@pytest.fixture
def chroot(suite, tmp_path):
    root = tmp_path / suite
    run(
        "mmdebstrap",
        *("--quiet", "--mode=root", "--variant=apt", "--dpkgopt=force-unsafe-io"),
        f"--keyring=/usr/share/keyrings/{SUITES[suite][0]}-archive-keyring.gpg",
        *("--include=python3,systemd", suite, root),
    )
    shutil.copy(deb(), root / "tmp")
    clean = ("env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin")
    # No network, so what apt installs is the package alone.
    inside = ("unshare", "--net", "--mount", "--pid", "--fork", f"--root={root}", "--mount-proc")
    yield lambda script: run(*inside, *clean, "bash", "-ec", script).stdout
    run("rm", "-rf", "--one-file-system", root)


def test_install_run_reinstall_and_purge(suite, chroot):
    version = SUITES[suite][1]
    states = f"systemctl --root=/ is-enabled {' '.join(UNITS)} || true"
    traces = "find /etc /usr /var/lib/hosttune* /run -name '*hosttune*' 2>/dev/null || true"

    # A trigger on the units' folder could reload systemd behind the scripts' back.
    watched = chroot("cut -d' ' -f1 /var/lib/dpkg/triggers/File").split()
    for folder in ("/usr/lib/systemd/system/", "/lib/systemd/system/"):
        assert not [path for path in watched if folder.startswith(f"{path}/")]

    assert "nothing is set until" in chroot("apt-get install -y /tmp/hosttune_*.deb")
    assert chroot(states).split() == ["enabled"] * 4
    cached = chroot("ls /usr/lib/hosttune/{common/hosttune,python*/yaml}/__pycache__/__init__.*")
    assert [path.split(".")[-2] for path in cached.split()] == [f"cpython-3{version[2:]}"] * 2
    assert chroot(f"systemd-analyze verify --man=no {' '.join(UNITS)} 2>&1") == ""

    # A module of the same name, in each place that a plain python3 would look.
    demo = chroot(
        f"cd /tmp; for place in . .local/lib/python{version}/site-packages "
        "/usr/lib/python3/dist-packages; do\n"
        "  mkdir -p $place; echo 'raise SystemExit(9)' >$place/click.py\n"
        "done\n"
        "setpriv --reuid=nobody env HOME=/tmp PYTHONPATH=/tmp hosttune demo"
    )
    assert "(lane protected, drift)" in demo

    chroot("systemctl --root=/ disable hosttune.timer; dpkg --install /tmp/hosttune_*.deb")
    chroot("dpkg --remove hosttune; test ! -e /usr/lib/hosttune; dpkg -i /tmp/hosttune_*.deb")
    assert chroot(states).split() == ["enabled", "enabled", "disabled", "enabled"]

    assert "/var/lib/hosttune" in chroot(f"mkdir /var/lib/hosttune; {traces}").split()
    chroot("apt-get purge -y hosttune")
    assert chroot(traces) == ""
