"""An AMD card's limit, on the kernel's real hwmon and runtime power management."""

import json

import pytest

from tests.vm.hosts import apply

ADDRESS = "0000:00:00.0"
CARD = f"/sys/bus/pci/devices/{ADDRESS}"


@pytest.fixture
def radeon(guest):
    guest.sh("modprobe labradeon")
    yield
    guest.sh("rmmod labradeon")


def test_a_limit_is_set_and_swept_and_no_pass_wakes_the_card(guest, radeon):
    def cap():
        return int(guest.sh(f"cat {CARD}/hwmon/*/power1_cap").stdout)

    def state():
        files = f"{CARD}/power/runtime_status /sys/module/labradeon/parameters/wakings"
        return guest.sh(f"cat {files}").stdout.split()

    guest.config("version: 1\ngpus:\n  amd: {power_limit: 270.5 W}\n")
    assert apply(guest) == [f"gpu {ADDRESS}: power_limit 291 W -> 270 W (config)"]
    assert cap() == 270_000_000

    guest.sh(f"echo auto >{CARD}/power/control")
    guest.becomes(state, ["suspended", "0"])
    assert apply(guest) == []
    assert "asleep" in guest.hosttune("status", user="tester").stdout
    words = ("amd", "--steps", "min", "--format=json", "--", "true")
    (step,) = json.loads(guest.hosttune("sweep", "gpu", *words).stdout)["steps"]
    assert (step["limit"], step["runs"][0]["gpu_watts"]) == (261_000, 250)
    guest.becomes(state, ["suspended", "0"])
    assert cap() == 270_000_000 and state()[1] == "1"  # this reading did wake it

    guest.sh(f"echo on >{CARD}/power/control")
    guest.hosttune("revert")
    assert cap() == 291_000_000
