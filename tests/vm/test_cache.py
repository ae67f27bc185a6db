"""`max_cache` on a CPU without resctrl, and its kind of writes in the units' sandbox."""

from hosttune.settings.cache.refusals import FSTAB_LINE
from tests.vm.guest import PROJECT

# Without the feature, the kernel makes no /sys/fs/resctrl. This empty folder beside it stands in.
MOUNT_POINT = "/sys/fs/pstore"

# A named cgroup hierarchy is kernfs too: its top is read-only, and mkdir fills a folder with files.
PROBE = f"""
import os, time
from hosttune.machine.live.resctrl import LiveResctrl

open("/run/hosttune/started", "w").close()
while not os.path.exists("{MOUNT_POINT}/tasks"):
    time.sleep(0.2)
port = LiveResctrl("{MOUNT_POINT}")
with port.lock():
    port.make_group("gone")
    port.remove_group("gone")
    port.make_group("kept")
    port.write("kept", "notify_on_release", "1")
"""


def test_a_cpu_without_resctrl_is_told_apart_from_a_missing_mount(guest):
    guest.config("version: 1\nlanes: {ci: {cores: rest, max_cache: 50%}}\n")
    assert "lacks the flag cat_l3; remove the key" in guest.hosttune("apply", code=2).stderr


def test_the_advised_fstab_line_comes_before_services_and_may_fail(guest):
    guest.write("/run/hosttune/fstab", f"{FSTAB_LINE}\n")
    made = guest.sh(
        "cd /run/hosttune; mkdir made\n"
        "SYSTEMD_FSTAB=$PWD/fstab /usr/lib/systemd/system-generators/systemd-fstab-generator "
        "made made made\n"
        "cat made/local-fs.target.wants/sys-fs-resctrl.mount"
    )
    assert "Before=local-fs.target" in made.stdout.splitlines()


def test_the_daemons_sandbox_may_write_a_filesystem_that_is_mounted_later(guest):
    unit = (PROJECT / "hosttune/data/hosttune-daemon.service").read_text()
    sandbox = unit.partition("RuntimeDirectory=hosttune\n")[2].partition("[Install]")[0]
    properties = [line for line in sandbox.splitlines() if line and line[0] != "#"]
    assert "ProtectSystem=strict" in properties
    guest.write("/run/hosttune/probe.py", PROBE)
    command = ("/opt/hosttune/bin/python", "/run/hosttune/probe.py")
    guest.service("lab-probe", "RuntimeDirectory=hosttune", *properties, command=command)
    guest.until(lambda: guest.sh("test -e /run/hosttune/started", check=False).returncode == 0)
    guest.sh(f"mount -t cgroup -o none,name=lab lab {MOUNT_POINT}")
    try:
        read_back = f"cd {MOUNT_POINT}; cat */notify_on_release"
        guest.becomes(lambda: guest.sh(read_back, check=False).stdout, "1\n")
    finally:
        guest.sh(f"rmdir {MOUNT_POINT}/*/ || true; umount {MOUNT_POINT}")
