"""Hybrid, multi-socket and multi-CCD machines, from generated recordings.

Every expectation is written out from the shape's description, and none is computed by hosttune.
"""

import pytest

from hosttune.cpuset import CpuSet
from hosttune.machine.sysfs import read_topology
from tests.fast import shapes
from tests.fast.advice.test_init import init, uncomment_suggestions
from tests.fast.advice.test_status import TWO_LANES, letters
from tests.fast.box import Box


@pytest.fixture
def box(shape, tmp_path):
    return Box(tmp_path, getattr(shapes, shape)())


EVENS, ODDS = (",".join(map(str, range(first, 32, 2))) for first in (0, 1))
TOPOLOGIES = {
    "intel_hybrid": {
        "cores": [*(f"{n}-{n + 1}" for n in range(0, 12, 2)), *map(str, range(12, 20))],
        "socket": {0: "0-19"},
        "kind": {"performance": "0-11", "efficiency": "12-19"},
    },
    "arm_big_little": {
        "cores": [*map(str, range(8))],
        "socket": {7: "0-7"},
        "kind": {"performance": "4-7", "efficiency": "0-3"},
    },
    "interleaved_sockets": {
        "cores": [f"{n},{n + 16}" for n in range(16)],
        "socket": {0: EVENS, 1: ODDS},
        "node": {0: EVENS, 1: ODDS},
        "l3": {0: EVENS, 1: ODDS},
        "kind": {"performance": "0-31"},
    },
    "many_ccds": {
        "cores": [f"{n},{n + 48}" for n in range(48)],
        "socket": {0: "0-23,48-71", 1: "24-47,72-95"},
        "l3": {n: f"{4 * n}-{4 * n + 3},{4 * n + 48}-{4 * n + 51}" for n in range(12)},
        "kind": {"performance": "0-95"},
    },
    "offline_cpu0": {
        "cores": [*map(str, range(2, 10))],
        "socket": {0: "2,4,6,8", 1: "3,5,7,9"},
        "node": {0: "2,4,6,8", 1: "3,5,7,9"},
    },
    "no_cpufreq": {
        "cores": [*map(str, range(4))],
        "socket": {n: str(n) for n in range(4)},
        "node": {0: "0-3"},
        "l3": {-1: "0-3"},
    },
}


@pytest.mark.parametrize("shape", TOPOLOGIES)
def test_the_topology_is_read(box, shape):
    cores = read_topology(box.machine().files).cores
    expected = {**TOPOLOGIES[shape]}
    assert [str(core.cpus) for core in cores] == expected.pop("cores")
    for field, groups in expected.items():
        found = {}
        for core in cores:
            found.setdefault(getattr(core, field), []).extend(core.cpus)
        assert {key: str(CpuSet(cpus)) for key, cpus in found.items()} == groups, field


@pytest.mark.parametrize(
    ("shape", "cores", "cpus"),
    [
        ("intel_hybrid", "{kind: performance}", "0-11"),
        ("intel_hybrid", "{kind: efficiency, count: 3}", "12-14"),
        ("intel_hybrid", "5-6", "10-12"),
        ("arm_big_little", "{kind: performance}", "4-7"),
        ("arm_big_little", "{socket: 7, kind: efficiency}", "0-3"),
        ("interleaved_sockets", "{socket: 1, count: 2}", "1,3,17,19"),
        ("interleaved_sockets", "{numa: 0}", "0,2,4,6,8,10,12,16,18,20,22,24,26,28"),
        ("interleaved_sockets", "rest", "0-13,16-29"),
        ("many_ccds", "{l3: 11}", "44-47,92-95"),
        ("many_ccds", "{numa: 1, count: 5}", "24-28,72-76"),
        ("many_ccds", "[{l3: 0}, {l3: 6}]", "0-3,24-27,48-51,72-75"),
        ("offline_cpu0", "{socket: 0}", "2,4,6,8"),
        ("offline_cpu0", "rest", "2-9"),
        ("no_cpufreq", "{socket: 2}", "2"),
    ],
)
def test_a_selector_gives_its_cpus(box, cores, cpus):
    box.config(f"lanes: {{a: {{cores: {cores}}}}}")
    assert box.get("a") == cpus


@pytest.mark.parametrize(
    ("shape", "cores", "message"),
    [
        ("intel_hybrid", "{kind: performance, count: 7}", "but 6 match and are free (0-5)"),
        ("arm_big_little", "{socket: 0}", "socket 0 has no CPUs; sockets with CPUs: 7"),
        ("interleaved_sockets", "{numa: 3}", "node 3 has no CPUs; nodes with CPUs: 0, 1"),
        ("many_ccds", "{l3: 12}", "L3 group 12 has no CPUs; L3 groups with CPUs: 0-11"),
        ("many_ccds", "{socket: 0, numa: 1}", "drop one of them; free cores: 0-47"),
        ("no_cpufreq", "{l3: 0}", "L3 groups with CPUs: none"),
        ("no_cpufreq", "{kind: efficiency}", "no efficiency cores"),
    ],
)
def test_a_refusal_says_what_the_machine_offers(box, cores, message):
    box.config(f"lanes: {{a: {{cores: {cores}}}}}")
    assert message in box.run("get", "a", code=2).stderr


@pytest.mark.parametrize(
    ("shape", "protected", "ci"),
    [
        ("intel_hybrid", "0-11", "12-19"),
        ("arm_big_little", "4-7", "0-3"),
        ("interleaved_sockets", "0,2,4,16,18,20", "1,3,5-13,17,19,21-29"),
        ("many_ccds", "0-11,48-59", "12-47,60-95"),
        ("offline_cpu0", "2,4", "3,5-9"),
        ("no_cpufreq", "0", "1-3"),
    ],
)
def test_init_writes_a_config_that_applies(box, shape, protected, ci):
    result = init(box)
    assert (touched_kinds(result.changes) - {"units"}, result.stderr) == (set(), "")
    assert (box.get("protected"), box.get("ci")) == (protected, ci)
    uncomment_suggestions(box)
    changes = box.json("apply")["changes"]
    assert ("frequency" in touched_kinds(changes)) == (shape != "no_cpufreq")
    assert box.apply() == []


def touched_kinds(changes):
    return {change["kind"] for change in changes}


@pytest.mark.parametrize(
    ("shape", "drawn"),
    [
        ("intel_hybrid", "F" + "B" * 13),
        ("arm_big_little", "F" + "B" * 7),
        ("interleaved_sockets", "F" + "B" * 13 + "~~"),
        ("many_ccds", "F" + "B" * 47),
        ("offline_cpu0", "F" + "B" * 7),
        ("no_cpufreq", "FBBB"),
    ],
)
def test_status_draws_every_core(box, drawn, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    box.config(TWO_LANES)
    box.apply()
    page = box.run("status").stdout
    assert sorted(letters(page)) == sorted(drawn)
    assert max(map(len, page.splitlines())) <= 80
    assert "error" not in page


@pytest.mark.parametrize(
    ("shape", "cores", "cpus", "policies"),
    [
        ("intel_hybrid", "{kind: efficiency}", "12-19", {5_100_000: "0-11", 2_200_000: "12-19"}),
        ("arm_big_little", "{kind: performance}", "4-7", {2_600_000: "0", 2_200_000: "4,6"}),
        (
            "interleaved_sockets",
            "{socket: 1, count: 1}",
            "1,17",
            {3_700_000: "0,2-16,18-31", 2_200_000: "1,17"},
        ),
        ("many_ccds", "{l3: 0}", "0-3,48-51", {2_800_000: "4-47,52-95", 2_100_000: "0-3,48-51"}),
        ("offline_cpu0", "{numa: 1}", "3,5,7,9", {3_400_000: "2,4,6,8", 2_200_000: "3,5,7,9"}),
    ],
)
def test_apply_caps_and_pins_a_lane_and_revert_undoes_it(box, shape, cores, cpus, policies):
    box.start("job")
    before = box.policies(), box.runs_on("job")
    box.config(f"lanes: {{ci: {{cores: {cores}, max_frequency: 2.2 GHz, containers: [job]}}}}")
    box.apply()
    assert (box.policies(), box.runs_on("job")) == (policies, cpus)
    assert box.apply() == []
    # Docker cannot be given offline CPUs, so revert says that it could not hand those back.
    box.run("revert", code=3 if shape == "offline_cpu0" else 0)
    assert (box.policies(), box.runs_on("job")) == before


@pytest.mark.parametrize("shape", ["many_ccds"])
def test_a_cap_between_the_top_step_and_the_boost_clock_is_a_failure(box):
    box.config("lanes: {ci: {cores: 0-1, max_frequency: 3 GHz}}")
    assert any("cannot bind" in line for line in box.apply(code=3))


@pytest.mark.parametrize("shape", ["no_cpufreq"])
def test_without_cpufreq_the_cap_fails_and_the_pin_is_still_made(box):
    box.start("job")
    box.config("lanes: {ci: {cores: 2-3, max_frequency: 2 GHz, containers: [job]}}")
    assert any("no cpufreq driver" in line for line in box.apply(code=3))
    assert box.runs_on("job") == "2-3"
    box.run("check", "--config-only", code=2)
