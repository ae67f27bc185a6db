"""`hosttune init` on hosts with very many tenants: linear work, and a config that is accepted."""

import cProfile
import random
from dataclasses import replace

import pytest

from hosttune.advice.init import first_config
from hosttune.config.load import parse_config
from hosttune.cpuset import CpuSet
from hosttune.data.workstation import container
from hosttune.machine.ports import Unit
from hosttune.machine.recorded import RecordedMachine
from tests.fast.advice.test_init import PROJECT
from tests.fast.machines import machine


def own_pin(number):
    return CpuSet(random.Random(number).sample(range(32), 4))


TENANTS = {
    "projects": lambda n: container(f"p{n}-web-1", "x", {PROJECT: f"p{n}"}),
    "one divided project": lambda n: container(
        f"{('web', 'dind')[n % 2]}-{n}", "x", {PROJECT: "p"}
    ),
    "runners": lambda n: container(f"gitlab-runner-{n}", "x"),
    "odd names": lambda n: container(f"é{n}", "vllm"),
    "one pin": lambda n: replace(container(f"m{n}", "vllm"), cpus=own_pin(0)),
    "distinct pins": lambda n: replace(container(f"c{n}", "x"), cpus=own_pin(n)),
    "lane slices": lambda n: replace(container(f"c{n}", "x"), cgroup_parent=f"hosttune-l{n}.slice"),
    "services on one pin": lambda n: (f"s{n}.service", Unit(affinity=own_pin(0))),
    "services on distinct pins": lambda n: (f"s{n}.service", Unit(cpus=own_pin(n))),
    "slices": lambda n: (f"s{n}.slice", Unit(cpus=own_pin(n % 9))),
}


def crowded(tenant, count):
    recording = machine(16, 2)
    for item in map(tenant, range(count)):
        if isinstance(item, tuple):
            recording.units.update([item])
        else:
            recording.containers.append(item)
    return RecordedMachine(recording, lambda recording: None)


def calls_made(host):
    with cProfile.Profile() as profile:
        first_config(host)
    return sum(entry.callcount for entry in profile.getstats())


def accepted(result):
    return {lane.name: lane for lane in parse_config(result.text.encode(), "first.yaml").lanes}


@pytest.mark.parametrize("kind", TENANTS)
def test_the_work_grows_no_faster_than_the_tenants(kind, monkeypatch):
    # In one thread, every call is counted, and none depends on timing.
    monkeypatch.setattr(
        "hosttune.advice.init.tenants.side_by_side", lambda call, items: [*map(call, items)]
    )
    first_config(crowded(TENANTS[kind], 2))
    none, few, many = (calls_made(crowded(TENANTS[kind], count)) for count in (0, 200, 800))
    assert many - none < 4.5 * (few - none)


def test_every_one_of_5000_projects_is_in_an_accepted_config():
    result = first_config(crowded(TENANTS["projects"], 5000))
    assert len(accepted(result)["protected"].containers) == 5000
    assert result.warnings == []


def test_the_file_holds_only_the_first_checks_about_tenants():
    result = first_config(crowded(TENANTS["services on one pin"], 100))
    assert sum("CPUAffinity" in warning for warning in result.warnings) == 100
    assert result.text.count("CHECK: Unit") == 30
    assert "prints 70 more" in result.text


@pytest.mark.parametrize(("count", "is_cut"), [(985, False), (1500, True)])
def test_a_config_that_would_be_too_large_is_cut_and_says_so(count, is_cut):
    result = first_config(
        crowded(lambda n: container(f"c{n}", "x", {PROJECT: f"p{n:0999}"}), count)
    )
    rules = len(accepted(result)["protected"].containers)
    assert "# a compose project" not in result.text
    assert (rules < count) == is_cut
    assert [f"lists only {rules:,} of its 1,500" in w for w in result.warnings] == [True] * is_cut
