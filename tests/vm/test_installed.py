"""From `hosttune install` to `uninstall --revert`, with the shipped units."""

import json

from tests.vm.guest import ALL_CPUS, CONFIG, CPUFREQ
from tests.vm.hosts import LEGACY_GPU, capped, config, hurry_the_timer, unit_property

SERVICE, DAEMON, TIMER = "hosttune.service", "hosttune-daemon.service", "hosttune.timer"
UNITS = (SERVICE, DAEMON, "hosttune-early.service")
FIRST_CPUS = ["sh", "-c", "grep Cpus_allowed_list /proc/self/status; exec sleep inf"]


def state(guest):
    return (
        guest.caps(),
        guest.container_cpus("web"),
        guest.container_cpus("job"),
        guest.unit_cpus("lab-build.service"),
        guest.gpu(0),
        guest.gpu(1),
    )


def test_install_edit_reboot_and_uninstall(guest):
    guest.write(
        "/etc/systemd/system/lab-build.service",
        "[Service]\nExecStart=sleep inf\n[Install]\nWantedBy=multi-user.target\n",
    )
    guest.sh("systemctl enable --root=/ lab-build.service; systemctl start lab-build.service")
    guest.container("web", "--restart=always", *LEGACY_GPU)
    guest.container("job", "--restart=always")
    guest.config(config("[0]", units=True, gpus=True))
    guest.hosttune("check", code=1)

    guest.hosttune("install")
    assert state(guest) == (capped(*range(2, 8)), "0-1", "2-7", "2-7", (400, True), (400, True))
    assert not [line for line in guest.journal("init.scope") if "Reloading" in line]
    assert unit_property(guest, SERVICE, "NeedDaemonReload") == "no"
    guest.hosttune("check")
    guest.container(
        "member", "--restart=always", "--cgroup-parent=hosttune-ci.slice", command=FIRST_CPUS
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
    guest.becomes(lambda: guest.sh("docker logs member").stdout.split()[1::2], ["2-7", "4-7"])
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
