"""Interrupts that cannot move, and what irqbalance bans by itself."""

import pytest

from hosttune.machine.sysfs import CPU
from tests.fast.box import SHIPPED, Box
from tests.fast.settings.test_shield import OPEN, interrupt, run_pass, start_irqbalance


@pytest.fixture
def host(tmp_path):
    return Box(tmp_path, config=SHIPPED)


def test_an_interrupt_whose_controller_calls_every_list_invalid_is_counted(host):
    host.put(interrupt(60, "nvme1q0") | {"/sys/kernel/irq/60/chip_name": "VMD-MSI"})
    assert not [line for line in host.apply() if "nvme1q0" in line]
    assert host.apply() == []
    host.run("check")
    assert host.json("status")["lanes"][0]["immovable"]["interrupts"] == 1
    host.run("revert")


def test_a_list_without_an_online_cpu_does_not_make_an_interrupt_fixed(host):
    host.put(interrupt(60, "eth0", "1"))
    host.apply()
    host.set_online("0,2-31")
    assert "Invalid argument" in host.run("revert", code=3).stderr
    assert host.recording().files["/proc/irq/60/smp_affinity_list"].strip() == OPEN


def test_an_empty_list_leaves_irqbalance_its_ban_of_the_isolated_and_tickless_cpus(host):
    told = []

    def irqbalance(_, message):
        told.append(message)
        return "SLEEP 10 BANNED 00000300" * (message == "setup")

    host.put({f"{CPU}/isolated": "8", f"{CPU}/nohz_full": "9"})
    start_irqbalance(host, "IRQBALANCE_BANNED_CPULIST=\0")
    run_pass(host, irqbalance=irqbalance)
    assert told == ["setup", "settings cpus 0-3,8-9,16-19\0"]
