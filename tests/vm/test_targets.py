"""`keep_below` under the installed daemon, read back from the kernel and the lab's cards.

The lab's heat and power follow the caps alone. A spinning service makes the lane count as busy.
"""

from tests.vm.guest import PEAK_KHZ
from tests.vm.hosts import apply, set_gpu

DAEMON = "hosttune-daemon.service"
CONFIG = """\
version: 1
lanes:
  protected: {cores: [0]}
  ci: {cores: rest, units: [lab-build.service]}
keep_below:
  %s
  by_slowing:
    - {lane: ci, down_to: 3 GHz}
    - {gpus: all, down_to: min}
"""


def start(guest, target):
    guest.service("lab-build.service", command=("busybox", "sh", "-c", "while :; do :; done"))
    guest.config(CONFIG % target)
    guest.hosttune("install", timeout=300)
    guest.sh("systemctl stop hosttune.timer hosttune.service")


def celsius(guest):
    return int(guest.sh("cat /sys/devices/platform/coretemp.0/hwmon/*/temp1_input").stdout) / 1000


def watts(guest):
    """By the formulas of labpower.c and labnvml.c."""
    cpu = 40 + sum(25 * (khz / PEAK_KHZ) ** 3 for khz in guest.caps().values())
    return cpu + 0.95 * sum(guest.gpu(index).limit for index in (0, 1))


def target_lines(guest):
    lines = guest.journal(DAEMON)
    assert not any("drift" in line or "max_frequency" in line for line in lines), lines
    return [line.partition(":")[0] for line in lines if "slowing" in line or "cannot" in line]


def test_a_temperature_is_held_and_outlasts_a_lost_sensor_and_a_killed_daemon(guest):
    start(guest, "cpu_temperature: 70 C")  # with no cap, the lab is at 83 °C
    guest.until(lambda: 67.5 < celsius(guest) <= 70, timeout=150)
    guest.hosttune("check")
    caps = guest.caps()
    assert caps[0] == caps[1] == PEAK_KHZ and len({caps[cpu] for cpu in range(2, 8)}) == 1

    try:
        guest.sh("rmmod labpower")
        guest.until(lambda: len(target_lines(guest)) == 2)
        caps = guest.caps()
        assert "no cap is raised" in guest.hosttune("check", code=3).stderr
        guest.sh(f"systemctl kill --signal=KILL {DAEMON}; systemctl stop {DAEMON}")
    finally:
        guest.sh("modprobe labpower")
    assert "no daemon is running" in guest.hosttune("check", code=3).stderr
    assert apply(guest) == [] and guest.caps() == caps

    guest.sh(f"systemctl start {DAEMON}")
    assert celsius(guest) <= 70
    assert "target 70 °C" in guest.hosttune("status", user="tester").stdout
    assert target_lines(guest) == [
        "slowing begins",
        "cpu_temperature cannot be read, so no cap is raised",
    ]
    guest.hosttune("revert")
    assert {*guest.caps().values()} == {PEAK_KHZ}


def test_a_budget_takes_from_the_lane_and_then_from_the_cards(guest):
    start(guest, "power: 1050 W")  # with no cap, the lab draws 1,380 W
    guest.until(lambda: 1000 < watts(guest) <= 1050, timeout=150)
    assert guest.caps() == {cpu: PEAK_KHZ if cpu < 2 else 3_000_000 for cpu in range(8)}
    guest.until(lambda: guest.gpu(0) == guest.gpu(1) and guest.gpu(0).persistence)

    try:
        set_gpu(guest, 1, "hang", 600)
        guest.until(lambda: len(target_lines(guest)) == 2)
        limit = guest.gpu(0).limit
        assert "GPU 1" in guest.hosttune("check", code=3).stderr
        # Without that card the sum is far below the budget, which must not pass for room.
        assert (guest.gpu(0).limit, guest.caps()[7]) == (limit, 3_000_000)
    finally:
        set_gpu(guest, 1, "hang", 0)
        guest.sh(f"systemctl stop {DAEMON}")
    guest.hosttune("revert")
    assert [guest.gpu(0), guest.gpu(1)] == [(600, False)] * 2
