"""`hosttune init` keeps `protected` on one socket, beside its memory."""

import pytest

from hosttune.machine.sysfs import CPU, EFFICIENCY_CPUS, NODE
from tests.fast.advice.test_init import init
from tests.fast.box import Box
from tests.fast.machines import machine


def with_nodes(tmp_path, nodes, has_memory, sockets=1):
    box = Box(tmp_path, machine(16, 1, sockets=sockets))
    size = 16 // nodes
    box.put({f"{NODE}/node{n}/cpulist": f"{n * size}-{(n + 1) * size - 1}" for n in range(nodes)})
    box.put({f"{NODE}/has_memory": has_memory})
    return box


def rank(box, file, ranks):
    box.put({f"{CPU}/cpu{cpu}/{file}": value for cpu, value in enumerate(ranks)})


@pytest.mark.parametrize(
    ("nodes", "has_memory", "sockets", "cores", "check"),
    [
        (4, "1-2", 1, "4-7", ""),
        (2, "1", 2, "8-11", ""),
        (8, "1,5-6", 2, "10-13", ""),
        (8, "1,5", 2, "2-3,10-11", "Lane protected spans sockets 0-1"),
        (8, "5", 2, "8-11", "CPUs 8-9 of lane protected have no local memory"),
        (8, "0-7", 8, "0-3", "Lane protected spans sockets 0-1"),
    ],
)
def test_protected_has_local_memory_or_a_check(tmp_path, nodes, has_memory, sockets, cores, check):
    result = init(with_nodes(tmp_path, nodes, has_memory, sockets))
    assert result.lanes["protected"]["cores"] == cores
    assert result.stderr.count("check:") == bool(check)
    assert check in result.stderr


def test_local_memory_counts_for_more_than_rank(tmp_path):
    box = with_nodes(tmp_path, 4, "1-2")
    rank(box, "acpi_cppc/highest_perf", [250] * 4 + [200, 220] * 4 + [250] * 4)
    assert init(box).lanes["protected"]["cores"] == "5,7,9,11"


@pytest.mark.parametrize("file", ["cpu_capacity", "acpi_cppc/highest_perf"])
def test_cores_that_differ_by_a_hair_rank_alike(tmp_path, file):
    box = Box(tmp_path, machine(16, 1, sockets=2))
    rank(box, file, [1004 + cpu * 7 % 21 for cpu in range(16)])
    result = init(box)
    assert result.lanes["protected"]["cores"] == "0-3"
    assert "All cores rank alike" in result.stdout


def test_ranked_cores_come_from_the_better_socket_alone(tmp_path):
    box = Box(tmp_path, machine(16, 1, sockets=2))
    rank(box, "acpi_cppc/highest_perf", [255] + [180] * 7 + [190, 230] * 4)
    result = init(box)
    assert (result.lanes["protected"]["cores"], result.stderr) == ("9,11,13,15", "")


def test_performance_cores_come_from_one_socket(tmp_path):
    box = Box(tmp_path, machine(16, 1, sockets=2))
    box.put({EFFICIENCY_CPUS: "0-3,8-11"})
    assert init(box).lanes["protected"]["cores"] == "4-7"


def test_sockets_that_share_one_node_need_no_check(tmp_path):
    box = Box(tmp_path, machine(8, 1))
    rank(box, "topology/physical_package_id", range(8))
    result = init(box)
    assert (result.lanes["protected"]["cores"], result.stderr) == ("0-1", "")


def test_a_passive_intel_percent_limit_is_not_adopted_as_a_cap(tmp_path):
    box = Box(tmp_path, machine(4, 1, peak=4_000_000))
    box.set_policies("0-3", "scaling_driver", "intel_cpufreq")
    box.set_policies("0-1", "scaling_max_freq", 2_000_000)
    box.set_policies("2-3", "scaling_max_freq", 1_500_000)
    box.put({"/sys/devices/system/cpu/intel_pstate/max_perf_pct": 50})
    result = init(box)
    assert "CHECK: intel_pstate/max_perf_pct is 50" in result.stdout
    assert [lane.get("max_frequency") for lane in result.lanes.values()] == [None, "1.5 GHz"]
