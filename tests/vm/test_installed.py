"""From `hosttune install` to `uninstall --revert`, with the shipped units."""

import json

from tests.vm.guest import ALL_CPUS, CONFIG, CPUFREQ
from tests.vm.hosts import LEGACY_GPU, capped, config, hurry_the_timer, unit_property

SERVICE, DAEMON, TIMER = "hosttune.service", "hosttune-daemon.service", "hosttune.timer"
EARLY = "hosttune-early.service"
# A tenant's first instructions print its CPUs and the first card's limit.
FIRST_LOOK = """\
while read -r name value; do
  [ "$name" != Cpus_allowed_list: ] || cpus=$value
done </proc/self/status
limit=none
[ ! -s /dev/labgpu/0/limit ] || read -r limit </dev/labgpu/0/limit
echo "$cpus $limit"
exec sleep inf
"""
BUILD_UNIT = """\
[Service]
ExecStart=sh /etc/hosttune/first-look
StandardOutput=truncate:/run/hosttune-first-look
[Install]
WantedBy=multi-user.target
"""
# Takes the cpufreq driver away, and puts the second card on a frozen disk. A write to that disk
# cannot be interrupted or killed, like a call to a card that hangs.
BAD_DRIVERS_UNIT = """\
[Unit]
DefaultDependencies=no
After=sysinit.target
Before=hosttune-early.service
[Service]
Type=oneshot
ExecStart=rmmod labfreq
ExecStart=modprobe loop
ExecStart=mount --mkdir -t ext4 -o loop /etc/hosttune/disk /dev/labgpu/1
ExecStart=sh -c 'echo 1 >/dev/labgpu/1/persistence'
ExecStart=fsfreeze --freeze /dev/labgpu/1
[Install]
WantedBy=multi-user.target
"""


def state(guest):
    return (
        guest.caps(),
        guest.container_cpus("web"),
        guest.container_cpus("job"),
        guest.unit_cpus("lab-build.service"),
        guest.gpu(0),
        guest.gpu(1),
    )


def start_the_service(guest):
    guest.write("/etc/hosttune/first-look", FIRST_LOOK)
    guest.write("/etc/systemd/system/lab-build.service", BUILD_UNIT)
    guest.sh("systemctl enable --root=/ lab-build.service; systemctl start lab-build.service")


def test_install_edit_reboot_and_uninstall(guest):
    start_the_service(guest)
    guest.container("web", "--restart=always", *LEGACY_GPU)
    guest.container("job", "--restart=always")
    guest.config(config("[0]", units=True, gpus=True))
    guest.hosttune("check", code=1)

    guest.hosttune("install")
    assert state(guest) == (capped(*range(2, 8)), "0-1", "2-7", "2-7", (400, True), (400, True))
    assert not [line for line in guest.journal("init.scope") if "Reloading" in line]
    assert unit_property(guest, SERVICE, "NeedDaemonReload") == "no"
    guest.hosttune("check")
    in_the_lane = ("--cgroup-parent=hosttune-ci.slice", "--volume=/dev/labgpu:/dev/labgpu")
    guest.container(
        "member", "--restart=always", *LEGACY_GPU, *in_the_lane, command=("sh", "-c", FIRST_LOOK)
    )

    guest.config(config("0-1", units=True, gpus=True))
    guest.sh(f"systemctl reload {DAEMON}")
    moved = (capped(*range(4, 8)), "0-3", "4-7", "4-7", (400, True), (400, True))
    guest.until(lambda: state(guest) == moved, timeout=120)
    assert guest.container_cpus("member") == "4-7"

    guest.reboot()
    assert guest.read(f"{CPUFREQ}/policy0/scaling_driver") == "labfreq\n"
    guest.until(lambda: unit_property(guest, DAEMON, "ActiveState") == "active", timeout=180)
    assert state(guest) == moved
    first_looks = ["2-7 400000", "4-7 400000"]
    guest.becomes(lambda: guest.sh("docker logs member").stdout.splitlines(), first_looks)
    assert guest.read("/run/hosttune-first-look") == "4-7 400000\n"
    assert "ordering cycle" not in guest.sh("journalctl --boot --output=cat _PID=1").stdout
    assert guest.sh("systemctl list-units --failed --no-legend 'hosttune*'").stdout == ""
    warnings = "journalctl --quiet --boot --priority=warning --output=cat --identifier=hosttune"
    assert guest.sh(warnings).stdout == ""

    # Changed units need a reload, which could cut `web` off from its GPU.
    guest.sh(f"cp {CONFIG} /etc/hosttune/other.yaml")
    assert "web" in guest.hosttune("install", "-c", "/etc/hosttune/other.yaml", code=2).stderr

    guest.write(CONFIG, "lanes: [")
    guest.hosttune("check", code=2)
    guest.hosttune("uninstall", "--revert")
    assert state(guest) == (capped(), *[ALL_CPUS] * 3, (600, False), (600, False))
    assert guest.container_cpus("member") == ALL_CPUS
    assert guest.sh("find /etc/systemd/system -name 'hosttune*'").stdout == ""


def test_a_hung_card_and_a_late_cpufreq_driver_cost_the_boot_neither_its_pins_nor_long(guest):
    start_the_service(guest)
    guest.config(config("0-1", containers=False, units=True, gpus=True))
    guest.hosttune("install")
    guest.write("/etc/systemd/system/lab-bad-drivers.service", BAD_DRIVERS_UNIT)
    guest.sh(
        "truncate --size 4M /etc/hosttune/disk; busybox mke2fs -F /etc/hosttune/disk\n"
        "systemctl enable --root=/ lab-bad-drivers.service"
    )
    try:
        guest.reboot()
        assert guest.read("/run/hosttune-first-look") == "4-7 400000\n"
        assert unit_property(guest, EARLY, "Result") == "success"
        stuck = guest.sh(f"ps -eL -o state=,unit:40= | grep {EARLY}").stdout.split()[::2]
        assert "D" in stuck
        # From the write to the healthy card, which is made beside the one that hangs.
        written = float(guest.sh("stat --format %.3Y /dev/labgpu/0/limit").stdout)
        started = float(guest.sh("stat --format %.3W /run/hosttune-first-look").stdout)
        assert 5 < started - written < 20

        guest.sh("labdriver labfreq")
        guest.becomes(guest.caps, capped(*range(4, 8)), timeout=120)
    finally:
        guest.sh("fsfreeze --unfreeze /dev/labgpu/1; umount --lazy /dev/labgpu/1", check=False)


def test_the_timer_heals_with_one_line_and_goes_on_in_silence(guest):
    def last_pass():
        return json.loads(guest.read("/var/lib/hosttune/ledger.json"))["passes"]["apply"]["time"]

    guest.container("job")
    guest.write("/etc/hosttune/100% $odd name.yaml", config("[0]"))
    hurry_the_timer(guest)
    guest.hosttune("install", "-c", "/etc/hosttune/100% $odd name.yaml")
    assert "OnCalendar=*-*-* *:00/2:00 " in unit_property(guest, TIMER, "TimersCalendar")
    guest.sh(f"systemctl stop {DAEMON}")
    before = guest.journal(SERVICE)

    guest.sh("flock /run/hosttune/lock docker update --cpuset-cpus 0-1 job")
    guest.until(lambda: guest.journal(SERVICE) != before, timeout=180)
    assert guest.container_cpus("job") == "2-7"

    # The healing pass may write its time after this first look, so at least two more are quiet.
    stamps = {last_pass()}
    guest.until(lambda: stamps.add(last_pass()) or len(stamps) > 3, timeout=180)
    assert guest.journal(SERVICE)[len(before) :] == [
        "container job: cpus 0-1 -> 2-7 (lane ci, drift)"
    ]


def test_install_refuses_a_copy_that_others_can_write(guest):
    folder = "/opt/hosttune/lib/python3.13/site-packages/hosttune/cli"
    guest.config(config("[0]"))
    guest.sh(f"chown tester {folder}")
    try:
        assert folder in guest.hosttune("install", code=2).stderr
    finally:
        guest.sh(f"chown root {folder}")
    assert guest.sh("find /etc/systemd/system -name 'hosttune*'").stdout == ""
