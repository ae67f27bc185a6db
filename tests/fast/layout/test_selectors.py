"""Selectors. What is expected comes from truth.json and the captured files, as plain sets."""

import json
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from hosttune.config.load import parse_config
from hosttune.errors import Refused
from hosttune.ledger import Ledger
from hosttune.machine.pci import DRIVER_CARDS, PCI
from hosttune.machine.recorded import RecordedMachine
from hosttune.machine.recorded.format import load_recording
from hosttune.machine.sysfs import CPU, EFFICIENCY_CPUS
from hosttune.passes.inputs import known_topology, resolve_on
from tests.fast.box import CAPTURE_NAMES, CAPTURES, Box
from tests.fast.machines import machine

# Read from each capture: cpu_atom/cpus on the Intel, and cpu_capacity of 718 to 731 against
# 997 to 1024 on the Arm. On the others, every core has the same peak.
EFFICIENCY = {"intel-hybrid-4p8e": "8-15", "arm-dgx-gb10": "0-4,10-14"}
ISOLATED = {"xeon-2s-cpuless-nodes": "4-7,60-63"}
# physical_package_id, for truth.json's packages in order. Elsewhere they count from 0.
SOCKET_NUMBERS = {"arm-dgx-gb10": [36]}


def numbers(text):
    spans = [part.split("-") for part in text.split(",") if part]
    return {n for span in spans for n in range(int(span[0]), int(span[-1]) + 1)}


@cache
def truth(name):
    facts = json.loads((CAPTURES / "truth.json").read_text())[name]
    sets = {key: sorted(map(numbers, facts[key]), key=min) for key in ("cores", "packages", "l3")}
    nodes = {int(node): numbers(cpus) for node, cpus in facts["nodes"].items() if cpus}
    return sets | {"online": numbers(facts["online"]), "nodes": nodes}


def lanes_of(host, lanes, ledger=None):
    """Lane -> its online CPUs. The schema is left to the tests that use the command line."""
    ledger = ledger or Ledger()
    config = parse_config(json.dumps({"version": 1, "lanes": lanes}).encode(), "test", True)
    layout = resolve_on(host, config, known_topology(host, ledger), ledger)
    return {lane.name: set(lane.cpus) for lane in layout.lanes}


@pytest.mark.parametrize("name", CAPTURE_NAMES)
def test_a_capture_resolves_to_its_truth(capture_recordings, name):
    host = RecordedMachine(load_recording(capture_recordings(name)))
    topology, facts = known_topology(host, Ledger()), truth(name)

    def by(field):
        groups = {}
        for core in topology.cores:
            groups.setdefault(getattr(core, field), set()).update(core.cpus)
        return {key: cpus for key, cpus in groups.items() if key != -1}

    assert set(topology.online) == facts["online"]
    assert [set(core.cpus) for core in topology.cores] == facts["cores"]
    assert sorted(by("socket").values(), key=min) == facts["packages"]
    assert by("l3") == dict(enumerate(facts["l3"]))
    assert by("node") == facts["nodes"]
    assert set(topology.isolated) == numbers(ISOLATED.get(name, ""))


@pytest.mark.parametrize("name", CAPTURE_NAMES)
def test_every_selector_on_a_capture(capture_recordings, name):
    recording, facts = load_recording(capture_recordings(name)), truth(name)
    gpus = {f"0000:{16 + n:02x}:00.0": node for n, node in enumerate([-1, *facts["nodes"]])}
    recording.files.update({f"{PCI}/{at}/numa_node": f"{node}\n" for at, node in gpus.items()})
    host, ledger = RecordedMachine(recording), Ledger()
    topology = known_topology(host, ledger)
    free = [core for core in facts["cores"] if not core & numbers(ISOLATED.get(name, ""))]
    slow = numbers(EFFICIENCY.get(name, ""))
    filters = [
        ({}, facts["online"]),
        *(({"numa": node}, cpus) for node, cpus in facts["nodes"].items()),
        *(({"l3": number}, cpus) for number, cpus in enumerate(facts["l3"])),
        *(
            ({"socket": number}, cpus)
            for number, cpus in zip(
                SOCKET_NUMBERS.get(name, range(9)), facts["packages"], strict=False
            )
        ),
        *(({"near_gpu": at}, facts["nodes"].get(n, facts["online"])) for at, n in gpus.items()),
        ({"kind": "performance"}, facts["online"] - slow),
        ({"kind": "efficiency"}, slow),
    ]
    filters += [(a | b, these & those) for a, these in filters[-2:] for b, those in filters[1:-2]]

    def resolved(*extents):
        lanes = {f"lane{n}": {"cores": extent} for n, extent in enumerate(extents)}
        config = parse_config(json.dumps({"version": 1, "lanes": lanes}).encode(), "test", True)
        return [set(lane.cpus) for lane in resolve_on(host, config, topology, ledger).lanes]

    for selector, cpus in filters:
        cores = [core for core in free if core <= cpus]
        with pytest.raises(Refused):
            resolved(selector | {"count": len(cores) + 1})
        if cores and selector:
            assert resolved(selector) == [set().union(*cores)], selector
        if len(cores) > 2:
            lanes = resolved("rest", selector | {"count": 1}, [selector | {"count": 1}])
            assert lanes == [set().union(*free) - cores[0] - cores[1], *cores[:2]], selector


REFUSALS = [
    ("xeon-2s-cpuless-nodes", "{numa: 5}", "node 5 has no CPUs; nodes with CPUs: 0, 1, 2, 3"),
    ("xeon-2s-offline-cpu0", "{numa: 0}", "node 0 has no CPUs; nodes with CPUs: 1"),
    ("arm-dgx-gb10", "{socket: 0}", "socket 0 has no CPUs; sockets with CPUs: 36"),
    ("epyc-9354-acpi", "{l3: 16}", "L3 group 16 has no CPUs; L3 groups with CPUs: 0-15"),
    ("vm-no-cpufreq", "{l3: 0}", "L3 groups with CPUs: none"),
    ("vm-no-cpufreq", "{kind: efficiency}", "no efficiency cores; all its cores are performance"),
    ("intel-hybrid-4p8e", "{kind: performance, count: 5}", "but 4 match and are free (0-3)"),
    ("epyc-9354-acpi", "{socket: 0, numa: 1}", "drop one of them; free cores: 0-63"),
    ("intel-hybrid-4p8e", "[0-3, {kind: performance}]", "(0-3) are in a lane already"),
]


@pytest.mark.parametrize(("name", "cores", "message"), REFUSALS)
def test_a_refusal_says_what_the_machine_offers(capture, name, cores, message):
    box = capture(name)
    box.config(f"lanes:\n  a:\n    cores: {cores}\n")
    result = box.run("get", "a", code=2)
    assert message in result.stderr
    assert "hosttune.yaml:4:" in result.stderr


UUID = "GPU-00000001-0000-0000-0000-000000000000"


@pytest.mark.parametrize("key", ["1", UUID, UUID.lower(), "0000:21:00.0", "00000000:21:00.0"])
@pytest.mark.parametrize("source", ["nvml", "proc"])
def test_near_gpu_by_index_uuid_and_address(tmp_path, key, source):
    recording = machine(8, sockets=2, gpu_nodes=[0, 1])
    if source == "proc":
        for card in recording.gpus:
            recording.files[f"{DRIVER_CARDS}/{card.pci}/information"] = f"GPU UUID: \t {card.uuid}"
        recording = replace(recording, gpus=None)
    box = Box(tmp_path, recording)
    box.config(f"lanes:\n  a:\n    cores:\n      near_gpu: {key}\n      count: 2\n")
    assert box.get("a") == "4-5,12-13"


def test_near_a_gpu_that_is_not_there_places_nothing(tmp_path):
    box = Box(tmp_path, machine(8, sockets=2, gpu_nodes=[0, 1]))
    box.config("lanes: {a: {cores: {near_gpu: 2}}}")
    assert "GPU 2 is not there" in box.run("get", "a", code=3).stderr


def test_lists_go_first_then_selectors_in_file_order_then_rest():
    lanes = {
        "rest": {"cores": "rest"},
        "first": {"cores": {"count": 2}},
        "second": {"cores": [{"l3": 0, "count": 1}, {"l3": 1, "count": 1}, 7]},
        "listed": {"cores": [1]},
    }
    placed = lanes_of(RecordedMachine(machine(8, threads=1, l3_cores=4)), lanes)
    assert placed == {"listed": {1}, "first": {0, 2}, "second": {3, 4, 7}, "rest": {5, 6}}


SELECTORS = st.fixed_dictionaries(
    {"count": st.integers(1, 2)},
    optional={
        "numa": st.integers(0, 1),
        "socket": st.integers(0, 1),
        "l3": st.integers(0, 3),
        "kind": st.sampled_from(["performance", "efficiency"]),
        "near_gpu": st.integers(0, 1),
    },
).map(lambda selector: dict([*selector.items()][:2]))
EXTENTS = st.one_of(SELECTORS, st.lists(SELECTORS | st.integers(0, 15), min_size=1, max_size=2))


@settings(max_examples=60)
@given(
    threads=st.sampled_from([1, 2, 4]),
    adjacent=st.booleans(),
    extents=st.lists(EXTENTS, min_size=1, max_size=3),
    data=st.data(),
)
def test_lanes_never_overlap_split_a_core_or_move(threads, adjacent, extents, data):
    recording = machine(16, threads, adjacent=adjacent, sockets=2, l3_cores=4, gpu_nodes=[1, 0])
    cores = [
        {n * threads + t if adjacent else n + 16 * t for t in range(threads)} for n in range(16)
    ]
    every = set().union(*cores)
    recording.files[EFFICIENCY_CPUS] = ",".join(str(cpu) for core in cores[1::2] for cpu in core)
    lanes = {f"lane{n}": {"cores": extent} for n, extent in enumerate([*extents, "rest"])}
    ledger = Ledger()
    try:
        before = lanes_of(RecordedMachine(recording), lanes, ledger)
    except Refused:
        assume(False)
    assert sorted(cpu for cpus in before.values() for cpu in cpus) == sorted(every)
    assert all(core <= cpus or not core & cpus for core in cores for cpus in before.values())

    whole = data.draw(st.sets(st.integers(0, 15), max_size=9))
    away = data.draw(st.sets(st.sampled_from(sorted(every)), max_size=4))
    away = away.union(*(cores[number] for number in whole))
    files = {
        path: text
        for path, text in recording.files.items()
        if path.removeprefix(f"{CPU}/cpu").partition("/")[0] not in set(map(str, away))
    }
    files[f"{CPU}/online"] = ",".join(map(str, every - away))
    after = lanes_of(RecordedMachine(replace(recording, files=files)), lanes, ledger)
    assert after == {name: cpus - away for name, cpus in before.items()}
