"""For any machine and any two valid configs."""

import json
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from hosttune.cpuset import CpuSet
from hosttune.data.workstation import container
from hosttune.machine import cgroups, cpufreq, sysfs
from hosttune.machine.recorded import RecordedMachine
from hosttune.passes.apply import apply
from hosttune.passes.inputs import load_layout
from hosttune.passes.request import Request
from hosttune.settings.cpufreq.clocks import clocks
from tests.fast import machines

LANES = ["a", "b", "c"]
CONTAINERS = [
    container("plain", ""),
    replace(container("gpu", ""), legacy_gpu=True),
    container("other", ""),
]
UNITS = ["one.service", "two.service"]
STEPS = (1_500_000, 2_300_000, 3_600_000, 5_000_000)


@st.composite
def configs(draw, groups, span, has_preferences):
    owners = draw(st.lists(st.sampled_from([*LANES, None]), min_size=groups, max_size=groups))
    owners[0] = owners[0] or "a"
    lanes = {}
    for name in sorted(set(owners) - {None}):
        lane = {"cores": [core for core in range(groups * span) if owners[core // span] == name]}
        modes = [{}, {"governor": "performance"}, {"governor": "powersave"}]
        modes += [{"energy_preference": "power"}] * has_preferences
        lane |= draw(st.sampled_from([{}, {"max_frequency": "2 GHz"}, {"max_frequency": "4 GHz"}]))
        lane |= draw(st.sampled_from([{}, {"memory_nodes": "local"}])) | draw(
            st.sampled_from(modes)
        )
        lanes[name] = lane
    for key, names in (("containers", [c.name for c in CONTAINERS]), ("units", UNITS)):
        for name in names:
            if lane := draw(st.sampled_from([*lanes, None])):
                lanes[lane].setdefault(key, []).append(name)
    wishes = [{"power_limit": "450 W"}, {"power_limit": "min"}, {"persistence": True}]
    gpus = draw(st.dictionaries(st.sampled_from(["all", "1"]), st.sampled_from(wishes)))
    return {"version": 1, "lanes": lanes, "gpus": gpus}


@st.composite
def cases(draw):
    sockets, span = draw(st.integers(1, 2)), draw(st.integers(1, 2))
    groups, steps = sockets * draw(st.integers(1, 3)), draw(st.sampled_from([(), STEPS]))
    recording = machines.machine(
        groups * span,
        draw(st.integers(1, 2)),
        adjacent=draw(st.booleans()),
        sockets=sockets,
        span=span,
        steps=steps,
        gpu_nodes=[0, 0],
        containers=CONTAINERS,
        units=UNITS,
    )
    config = configs(groups, span, not steps)
    return recording, draw(config), draw(config)


def tenant_cgroups(machine):
    groups = {c.name: machine.containers.inspect(c.id).cgroup for c in CONTAINERS}
    return groups | {name: unit.cgroup for name, unit in machine.units.show(UNITS).items()}


def effect(machine):
    files = machine.files
    groups = [
        *tenant_cgroups(machine).values(),
        *(f"/hosttune.slice/hosttune-{n}.slice" for n in LANES),
    ]
    topology = sysfs.read_topology(files)
    every = {"cpus": topology.online, "memory_nodes": topology.memory_nodes}
    modes = [cpufreq.read_modes(files, policy.name) for policy in topology.policies]
    return (
        [cpufreq.read_cap(files, policy.name) for policy in topology.policies],
        # The performance governor overrides the preference.
        [(mode.governor, mode.governor != "performance" and mode.preference) for mode in modes],
        [cgroups.effective(files, g, s) or every[s] for g in groups for s in cgroups.FILES],
        machine.gpus.read(),
    )


def run(machine, path):
    lines = []
    report = apply(machine, Request(path), lambda _, line: lines.append(line))
    assert report.errors == []
    return lines


def caps_by_tenant(machine, path):
    return {
        name: clocks(lane).max_frequency
        for lane in load_layout(machine, path).lanes
        for name in (*(rule.glob for rule in lane.containers), *lane.units)
        if clocks(lane).max_frequency
    }


@settings(max_examples=80)
@given(cases())
def test_a_then_b_is_b_alone_and_then_quiet_and_never_uncaps_a_tenant(tmp_path_factory, case):
    recording, *documents = case
    first, second = (str(tmp_path_factory.getbasetemp() / f"{name}.yaml") for name in "ab")
    for path, document in zip((first, second), documents, strict=True):
        with open(path, "w") as file:
            json.dump(document, file)
    alone, machine = RecordedMachine(recording), RecordedMachine(recording)
    run(alone, second)
    run(machine, first)

    before, after = caps_by_tenant(machine, first), caps_by_tenant(machine, second)
    policies, groups = sysfs.read_topology(machine.files).policies, tenant_cgroups(machine)
    put, writes = machine.files.put, []

    def watched(path, text):
        put(path, text)
        writes.append(path)
        for name in before.keys() & after.keys():
            cpus = cgroups.effective(machine.files, groups[name], "cpus")
            limits = [cpufreq.read_cap(machine.files, p.name) for p in policies if p.cpus & cpus]
            assert max(limits) <= max(before[name], after[name])

    machine.files.put = watched
    run(machine, second)
    assert effect(machine) == effect(alone)

    writes.clear()
    assert run(machine, second) == []
    assert [path for path in writes if path.startswith("/sys")] == []


@given(st.sets(st.integers(0, 300), min_size=1), st.sets(st.integers(0, 300)))
def test_cpu_sets_print_parse_and_combine_as_sets(left, right):
    a, b = CpuSet(left), CpuSet(right)
    assert list(CpuSet.parse(str(a))) == sorted(left)
    assert (set(a | b), set(a & b), set(a - b)) == (left | right, left & right, left - right)
    assert (a <= b, len(a), a.lowest, a.highest) == (left <= right, len(left), min(left), max(left))
