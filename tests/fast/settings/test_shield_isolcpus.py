"""The shield puts no stranger on a CPU that isolcpus has set apart, unless it asks for one."""

import pytest

from hosttune.cpuset import CpuSet
from hosttune.machine.cgroups import ROOT
from hosttune.machine.sysfs import CPU
from tests.fast.box import Box
from tests.fast.settings.test_shield import interrupt, thread

USUAL, ALL = "4-27", "0-31"


@pytest.fixture
def host(box: Box):
    box.config("lanes: {prod: {cpus: 0-3, exclusive: true, units: [nginx.service]}}")
    box.put({f"{CPU}/isolated": "28-31"})
    box.add_unit("cron.service", {})
    return box


def settle(host):
    host.apply()
    assert host.apply() == []
    host.run("check")


def test_strangers_stay_off_them(host):
    settle(host)
    assert {*map(host.runs_on, ["user.slice", "cron.service", "node-exporter"])} == {USUAL}
    assert host.runs_on("docker.service") == "0-27"


def test_an_own_pin_keeps_them_and_its_neighbours_get_none(host):
    host.add_unit("radio.service", {"cpus": CpuSet.parse("28-29")})
    host.add_unit("wide.service", {"cpus": CpuSet.parse("2-5,30")})
    host.add_unit("audio.service", {"affinity": CpuSet.parse("31")})
    host.add_unit("rt.slice", {"cpus": CpuSet.parse("27-28")})
    host.add_unit("loop.service", {"slice": "rt.slice"})
    host.start("dpdk", cpus="30-31")
    names = ["radio.service", "wide.service", "audio.service", "loop.service", "dpdk"]
    settle(host)
    assert [*map(host.runs_on, names)] == ["28-29", "4-5,30", "4-27,31", "27-28", "30-31"]
    assert {*map(host.runs_on, ["user.slice", "cron.service", "node-exporter"])} == {USUAL}
    host.run("revert")
    assert [*map(host.runs_on, names)] == ["28-29", "2-5,30", ALL, "27-28", "30-31"]


def test_a_thread_that_was_put_there_stays(host):
    for number in (1, 2):
        name = f"session-{number}.scope"
        host.add_unit(name, {"cgroup": f"/user.slice/{name}"})
    threads = {f"{ROOT}/user.slice/session-1.scope/cgroup.threads": "700"}
    host.put(threads | thread(700, "cyclictest", 0, "29"))
    settle(host)
    assert (host.runs_on("session-1.scope"), host.runs_on("session-2.scope")) == ("4-27,29", USUAL)


def test_an_interrupt_gets_one_only_by_its_own_list(host):
    host.put(interrupt(40, "a") | interrupt(41, "b", "0-1") | interrupt(42, "c", "3,30"))
    settle(host)
    files = host.recording().files
    lists = [files[f"/proc/irq/{number}/smp_affinity_list"].strip() for number in (40, 41, 42)]
    assert lists == [USUAL, USUAL, "30"]
