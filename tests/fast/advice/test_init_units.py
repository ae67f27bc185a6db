"""`hosttune init` adopts services and slices that are pinned by hand, and moves none of them."""

import re

import pytest
import yaml

from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, Unit
from hosttune.machine.recorded.devices import RecordedUnits
from tests.fast.advice.test_init import CI, PROJECT, PROTECTED, init, pin_as_the_reference


def add_unit(box, name, cpus="", affinity="", **fields):
    pins = {"cpus": CpuSet.parse_or_empty(cpus), "affinity": CpuSet.parse_or_empty(affinity)}
    box.replace(units=box.recording().units | {name: Unit(**pins, **fields)})


def adopted(box):
    """By lane, its units, and the warnings. The config is applied, and must move no unit."""
    result = init(box)
    names = [name for name, unit in box.recording().units.items() if not unit.affinity]
    before = {name: box.runs_on(name) for name in names}
    box.apply()
    assert {name: box.runs_on(name) for name in names} == before
    units = {name: lane["units"] for name, lane in result.lanes.items() if "units" in lane}
    return units, result.stderr


def test_units_join_the_lanes_that_have_their_pins(box):
    pin_as_the_reference(box)
    box.pin_unit("nginx.service", PROTECTED)
    box.pin_unit("user.slice", CI)
    add_unit(box, "backup@home.service", CI, active_state="inactive")
    units = {"protected": ["nginx.service"], "ci": ["backup@home.service", "user.slice"]}
    assert adopted(box) == (units, "")


def test_units_alone_give_the_lanes(box):
    add_unit(box, "ollama.service", PROTECTED)
    add_unit(box, "actions.runner.acme.box.service", "4-7,20-23")
    add_unit(box, r"my\x2djob.service", "8,24", active_state="inactive")
    box.pin_unit("user.slice", "15,31")
    assert adopted(box)[0] == {
        "protected": ["ollama.service"],
        "ci": ["actions.runner.acme.box.service"],
        "my-x2djob": [r"my\x2djob.service"],
        "user": ["user.slice"],
    }
    assert box.runs_on("forgejo-runner") == "4-7,20-23"


@pytest.mark.parametrize("name", ["nginx.service", "user.slice"])
def test_a_unit_whose_pin_overlaps_a_lane_keeps_it(box, name):
    pin_as_the_reference(box)
    box.pin_unit(name, "2-9")
    units, warnings = adopted(box)
    assert units == {}
    assert name in warnings and "2-9, which overlap lane protected, ci" in warnings


@pytest.mark.parametrize("allowed", ["", "0-7,16-23"])
def test_cpu_affinity_is_adopted_and_must_be_removed(box, allowed):
    add_unit(box, "nginx.service", allowed, affinity=PROTECTED)
    units, warnings = adopted(box)
    assert units == {"nginx": ["nginx.service"]}
    assert f"CPUAffinity={PROTECTED}" in warnings
    assert "remove that directive" in warnings
    assert box.runs_on("nginx.service") == PROTECTED


def test_a_slice_that_holds_only_its_lanes_tenants_is_adopted(box):
    for name in ("sglang", "prod-api-1", "prod-db-1"):
        box.remove(name)
    box.pin_unit("system.slice", "8-15,24-31")
    assert adopted(box) == ({"ci": ["system.slice"]}, "")


@pytest.mark.parametrize("tenant", ["running", "stopped", "service"])
def test_a_slice_that_holds_another_lanes_tenant_is_left_out(box, tenant):
    box.replace(containers=[])
    box.start("forgejo-runner", cpus=CI)
    box.pin_unit("system.slice", CI)
    if tenant == "service":
        add_unit(box, "vllm.service", PROTECTED)
    else:
        box.start("api", labels={PROJECT: "prod"}, running=tenant == "running")
    units, warnings = adopted(box)
    assert units == {}
    assert re.search("system.slice is left out of lane ci.*it holds", warnings)


@pytest.mark.parametrize(
    ("name", "fields", "warning"),
    [
        ("hosttune-daemon.service", {}, ""),
        ("hosttune.slice", {}, ""),
        ("hosttune-old.slice", {}, ""),
        ("masked.service", {"load_state": "masked"}, ""),
        ("run-u12.service", {}, "its name ends with it"),
        ("a b.service", {}, "is not a unit name"),
    ],
)
def test_some_units_are_never_adopted(box, name, fields, warning):
    add_unit(box, name, "8,24", **fields)
    result = init(box)
    assert not any("units" in lane for lane in result.lanes.values())
    assert f"- {name}" not in result.stdout
    assert warning in result.stderr
    assert bool(result.stderr) == bool(warning)


def test_a_service_in_a_lanes_slice_needs_no_entry(box):
    box.apply()
    add_unit(box, "job.service", CI, cgroup="/hosttune.slice/hosttune-ci.slice/job.service")
    assert adopted(box) == ({}, "")


def test_an_alias_is_adopted_once_under_the_real_name(box):
    add_unit(box, "ssh.service", "8,24")
    add_unit(box, "sshd.service", "8,24", id="ssh.service", cgroup="/system.slice/ssh.service")
    assert adopted(box)[0] == {"ssh": ["ssh.service"]}


def test_a_unit_whose_cgroup_was_edited_is_left_out(box):
    box.pin_unit("nginx.service", PROTECTED)
    box.put({cgroups.request_path("/system.slice/nginx.service", CPUS): "8-9"})
    units, warnings = adopted(box)
    assert units == {}
    assert "something else has set its cgroup to 8-9" in warnings


def test_memory_nodes_are_adopted_only_where_all_agree(box):
    add_unit(box, "db.service", "8,24", memory_nodes=CpuSet([0]))
    assert init(box).lanes["db"]["memory_nodes"] == [0]
    box.pin_unit("user.slice", "8,24")
    assert "memory_nodes" not in init(box).lanes["db"]


def test_units_that_cannot_be_read_or_pinned_are_said_and_left_out(box, monkeypatch):
    box.pin_unit("nginx.service", PROTECTED)
    box.put({cgroups.CONTROLLERS: ""})
    assert re.search("units are left out.*cgroup v2", init(box).stderr)

    def failing(self):
        raise Incomplete("systemctl did not answer within 20 s")

    monkeypatch.setattr(RecordedUnits, "list", failing)
    assert re.search("units are left out.*did not answer", init(box).stderr)


def add_service(box, name, folder="/etc/systemd/system", program="/usr/bin/serve", **fields):
    add_unit(box, name, **fields)
    unit_file = {f"{folder}/{name}": f"[Service]\nExecStart={program}\n"}
    box.replace(files=box.recording().files | unit_file)


def with_proposals_taken(box):
    """By lane, its units once the comments are lifted. That config must be accepted."""
    text = re.sub(r"(?m)^( +)# (units:|- )", r"\1\2", init(box).stdout)
    box.config_path.write_text(text)
    box.json("apply", "--dry-run")
    return {name: lane.get("units") for name, lane in yaml.safe_load(text)["lanes"].items()}


def test_the_owners_running_services_are_proposed_as_comments(box):
    packaged = "/usr/lib/systemd/system"
    add_service(box, "shop.service")
    add_service(box, "actions.runner.acme.box.service")
    add_service(box, "postgresql@16-main.service", packaged)
    add_service(box, "vendor-app.service", packaged, "-/opt/vendor/app")
    add_service(box, "rsyslog.service", packaged)
    add_service(box, "ssh.service")
    add_service(box, "stopped.service", active_state="inactive")
    add_service(box, "run-u12.service")
    result = init(box)
    assert result.stderr == "" and not any("units" in lane for lane in result.lanes.values())
    assert with_proposals_taken(box) == {
        "protected": [
            "nginx.service",
            "postgresql@16-main.service",
            "shop.service",
            "vendor-app.service",
        ],
        "ci": ["actions.runner.acme.box.service"],
    }


def test_a_proposal_stands_beside_adopted_units_and_its_name_stays_text(box):
    pin_as_the_reference(box)
    box.pin_unit("nginx.service", PROTECTED)
    add_service(box, r"1:my\x2djob.service")
    add_service(box, "a\nversion: 2\n.service")
    assert with_proposals_taken(box)["protected"] == ["nginx.service", r"1:my\x2djob.service"]


def test_only_the_first_of_many_services_are_proposed(box):
    workers = {f"worker@{number}.service": Unit() for number in range(39)}
    box.replace(units=box.recording().units | workers)
    assert len(with_proposals_taken(box)["protected"]) == 30
    assert "# 10 more" in box.config_path.read_text()
