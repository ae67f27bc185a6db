"""Faults that a recording does not model, put in at the ports."""

from dataclasses import replace

import pytest

from hosttune.errors import Incomplete, Level
from hosttune.machine.cpufreq import UNCAPPED
from hosttune.machine.ports import LEDGER_PATH
from hosttune.machine.sysfs import CPU, CPUFREQ, RELEASE
from hosttune.passes.apply import apply
from hosttune.passes.request import Request
from tests import contract
from tests.fast import machines
from tests.fast.box import PEAK, Box


class Killed(BaseException):
    pass


def run(box, machine, **options):
    log = []
    report = apply(
        machine, Request(str(box.config_path), **options), lambda *line: log.append(line)
    )
    return log, report.errors


def failing(call, when):
    def wrapper(*arguments, **options):
        if when(*arguments):
            raise Incomplete("it broke")
        return call(*arguments, **options)

    return wrapper


@pytest.mark.parametrize(("release", "suite"), [("6.12.48", "pin-stays"), ("7.0.4", "pin-empties")])
def test_the_contract_holds_on_a_made_up_machine(tmp_path, release, suite):
    box = Box(
        tmp_path, machines.machine(peak=5_752_000, gpu_nodes=[0, 0], units=[contract.SERVICE])
    )
    box.start("plain")
    box.start("member", cgroup_parent=contract.SLICE)
    box.start("stopped", running=False)
    box.put({RELEASE: release})
    suites = ("range", "tenants", suite)
    assert contract.play(box.machine(), *suites) == contract.expected(*suites)


def test_a_pass_killed_at_any_write_is_finished_or_undone_by_the_next(box, tmp_path):
    small = machines.machine(3, 1, gpu_nodes=[0], units=["a.service"])
    lanes = (
        "lanes: {ci: {cores: [%d], max_frequency: 2 GHz, containers: [job], units: [a.service]}}"
    )
    for survivors in range(100):
        box = Box(tmp_path, small)
        box.start("job")
        box.config(lanes % 0)
        box.apply()
        box.config(lanes % 1 + "\ngpus: {0: {power_limit: min}}")
        machine, writes = box.machine(), []

        def put(path, text, real=machine.files.put, writes=writes, survivors=survivors):
            if len(writes) == survivors:
                raise Killed
            writes.append(path)
            real(path, text)

        machine.files.put = put
        try:
            run(box, machine)
            break
        except Killed:
            box.save(machine.recording())
        half_done = box.recording()
        assert not [line for line in box.apply() if "drift" in line]
        assert box.policies() == {5_000_000: "0,2", 2_000_000: "1"}
        assert (box.runs_on("job"), box.runs_on("a.service"), box.gpus()) == (
            "1",
            "1",
            [(400, True)],
        )
        box.save(half_done)
        box.run("revert")
        assert box.policies() == {5_000_000: "0-2"}
        assert (box.runs_on("job"), box.runs_on("a.service"), box.gpus()) == (
            "0-2",
            "0-2",
            [(600, False)],
        )
    assert 8 < survivors < 99


def test_a_held_policy_is_said_once_whatever_its_value(box):
    box.apply()
    path, said = f"{CPUFREQ}/policy4/scaling_max_freq", []
    for limit in (3_000_000, 2_000_000, 2_000_000):
        box.put({path: limit})
        machine = box.machine()
        machine.files.write = lambda *_: None
        log, errors = run(box, machine)
        said += log
        assert errors == []
    assert [(level, line.split(" by ")[0]) for level, line in said] == [
        (Level.NOTICE, "cpus 4: max_frequency is held at 3 GHz")
    ]
    assert "held at 2 GHz" in box.run("check").stdout

    box.put({path: 1_000_000})
    machine = box.machine()
    machine.files.write = lambda *_: machine.files.put(path, "2000000")
    assert [level for level, _ in run(box, machine)[0]] == [Level.WARNING]


def test_a_cap_that_the_driver_ignores_is_a_failure_and_stops_the_move(box):
    box.apply()
    box.edit("cores: 0-3", "cores: 12-15")
    machine = box.machine()
    machine.files.write = failing(machine.files.write, lambda path, _: "policy0/" in path)
    _, errors = run(box, machine)
    assert (
        errors[0] == "cpus 0: max_frequency uncapped -> 4.5 GHz (lane ci, config) failed: it broke"
    )
    assert box.runs_on("forgejo-runner") == "4-15,20-31"
    assert box.runs_on("prod-db-1") == "0-3,16-19"
    assert box.policies() == {PEAK: "0-3,16-19", 4_500_000: "4-15,20-31"}


def test_with_boost_off_a_cap_above_the_peak_is_written_and_lifted_unseen(box):
    box.put({f"{CPUFREQ}/boost": 0})
    box.set_policies("0-31", "cpuinfo_max_freq", 4_300_000)
    box.set_policies("0-31", "scaling_max_freq", 4_300_000)

    def requests():
        machine, written = box.machine(), set()
        machine.files.write = lambda path, text: written.add(text) if "policy4/" in path else None
        log, _ = run(box, machine, kinds=frozenset({"frequency"}))
        assert log == []
        return written

    assert (requests(), requests()) == ({"4500000"}, set())
    box.edit("    max_frequency: 4.5 GHz\n", "")
    assert (requests(), requests()) == ({str(UNCAPPED)}, set())


def test_a_cap_at_the_top_of_a_table_with_boost_above_it_is_a_failure(capture):
    box = capture("epyc-9354-acpi")
    box.config("lanes: {ci: {cores: 0-1, max_frequency: 3.5 GHz}}")
    assert "cannot bind" in box.apply(code=3)[0]
    box.edit("3.5 GHz", "3 GHz")
    assert box.apply()[0].endswith("uncapped -> 3 GHz (step 2.3 GHz) (lane ci, config)")
    assert box.apply() == []


def test_a_cap_without_cpufreq_is_skipped_by_apply_and_refused_by_a_review(capture):
    box = capture("vm-no-cpufreq")
    box.config("lanes: {ci: {cores: rest, max_frequency: 2 GHz}}")
    assert "no cpufreq driver" in box.apply(code=3)[0]
    box.run("check", "--config-only", code=2)
    assert box.get("ci") == "0-1"


def test_cores_that_were_never_seen_online_are_ambiguous(box):
    box.set_online("0,2-16,18-31")
    (error,) = [line for line in box.apply(code=3) if line.startswith("error")]
    assert "ambiguous" in error
    assert "`cpus`" in error
    assert (box.policies(), box.gpus()) == ({PEAK: "0-31"}, [(400, True)] * 2)
    box.run("get", "ci", code=3)


def test_threads_that_are_off_with_smt_are_not_ambiguous(tmp_path):
    box = Box(tmp_path, machines.machine(4, adjacent=True))
    box.config("lanes: {ci: {cores: 2-3}}")
    box.set_online("0,2,4,6")
    box.run("get", "ci", code=3)
    box.put({f"{CPU}/smt/control": "off"})
    assert box.get("ci") == "4,6"


def test_without_docker_the_caps_under_its_containers_stay(box):
    box.apply()
    box.edit("cores: 0-3", "cores: 0-7")
    box.edit("400 W", "500 W")
    machine = box.machine()
    machine.containers.list = failing(None, lambda *_: True)
    _, errors = run(box, machine)
    assert [error.split(": ")[0] for error in errors[:2]] == ["containers", "cpus 4-7,20-23"]
    assert errors[-1].startswith("the edit waits")
    assert (box.policies()[4_500_000], box.gpus()[0]) == ("4-15,20-31", (500, True))
    box.apply()
    assert box.policies()[4_500_000] == "8-15,24-31"


@pytest.mark.parametrize("call", ["inspect", "pin"])
def test_one_broken_container_costs_only_itself(box, call):
    machine, broken = box.machine(), box.container("prod-db-1").id
    port = machine.containers
    setattr(port, call, failing(getattr(port, call), lambda target, *_: target == broken))
    _, (error,) = run(box, machine)
    assert error.startswith("container prod-db-1")
    assert (box.runs_on("prod-db-1"), box.runs_on("prod-api-1")) == ("0-31", "0-3,16-19")


def test_a_container_that_vanishes_mid_pass_is_normal(box):
    machine = box.machine()

    def vanish(container_id, *_):
        del machine.containers.by_id[container_id]
        raise Incomplete("no such container")

    machine.containers.pin = vanish
    log, errors = run(box, machine)
    assert errors == []
    assert not [line for _, line in log if "prod" in line]


def test_a_pin_that_the_engine_accepts_and_ignores_is_a_failure(box):
    machine = box.machine()
    machine.containers.pin = lambda *_: None
    _, errors = run(box, machine)
    assert len(errors) == 4
    assert all("accepted the pin but does not enforce it" in error for error in errors)


def test_a_renamed_container_is_still_released(box):
    box.apply()
    renamed = [
        replace(c, name="old") if c.name == "forgejo-runner" else c
        for c in box.recording().containers
    ]
    box.replace(containers=renamed)
    box.apply()
    assert box.runs_on("old") == "0-31"


def test_gone_containers_expire_from_the_ledger(box):
    box.apply()
    box.remove("forgejo-runner")
    machine = box.machine()
    for wait, is_kept in ((0, True), (600, True), (3600, False)):
        machine.clock.sleep(wait)
        run(box, machine)
        assert ("containers/cpus/forgejo-runner" in box.ledger()["entries"]) == is_kept


def test_a_lost_gpu_hides_no_other(box):
    first, second = box.recording().gpus
    box.replace(gpus=[replace(first, error="the GPU is lost", uuid=""), second])
    assert "GPU 0 cannot be read: the GPU is lost" in box.apply(code=3)[-1]
    assert box.gpus() == [(600, False), (400, True)]


def test_a_ledger_that_cannot_be_written_blocks_nothing_and_loses_nothing(box):
    machine = box.machine()
    machine.state.write = failing(machine.state.write, lambda path, _: path == LEDGER_PATH)
    _, (error,) = run(box, machine)
    assert "/run/hosttune/ledger.json" in error
    assert box.policies()[4_500_000] == "4-15,20-31"
    box.run("revert")
    assert box.policies() == {PEAK: "0-31"}
    assert "/run/hosttune/ledger.json" not in box.recording().files


def test_a_pause_expires_by_itself(box):
    box.run("pause", "1h30m")
    machine = box.machine()
    machine.clock.sleep(5300)
    assert run(box, machine) == ([], [])
    machine.clock.sleep(200)
    run(box, machine)
    assert box.policies()[4_500_000] == "4-15,20-31"


def test_a_fight_is_said_once_and_events_heal_it_at_a_bounded_rate(box):
    box.apply()
    ids, levels = frozenset({box.container("forgejo-runner").id}), []
    for _ in range(7):
        box.update("forgejo-runner", "0-1")
        log, _ = run(box, box.machine())
        levels += [(level.name, "undone 5 times" in line) for level, line in log]
    assert levels == [*[("WARNING", False)] * 5, ("WARNING", True), *[("INFO", False)] * 2]

    box.update("forgejo-runner", "0-1")
    machine = box.machine()
    for wait, cpus in ((0, "0-1"), (31, "4-15,20-31")):
        machine.clock.sleep(wait)
        run(box, machine, container_ids=ids)
        assert box.runs_on("forgejo-runner") == cpus


def test_recreating_a_container_again_and_again_is_no_fight(box):
    box.apply()
    for _ in range(7):
        box.start("forgejo-runner")
        log, _ = run(box, box.machine())
        assert [level for level, _ in log] == [Level.WARNING]


def test_a_quiet_pass_asks_systemd_once_and_inspects_only_what_matches(box):
    box.edit("    cores: rest\n", "    cores: rest\n    units: [nginx.service, docker.service]\n")
    box.apply()
    machine, calls = box.machine(), []
    for port, name in ((machine.units, "show"), (machine.containers, "inspect")):
        setattr(port, name, failing(getattr(port, name), lambda *_, name=name: calls.append(name)))
    assert run(box, machine) == ([], [])
    assert sorted(calls) == ["inspect"] * 5 + ["show"]
