"""The Docker port and the daemon, against a server that the test starts."""

import itertools
import os
import socket

import pytest

from hosttune.cpuset import CpuSet
from hosttune.daemon import loop as daemon
from hosttune.errors import Incomplete, Level, NoAnswer
from hosttune.machine.live import docker
from hosttune.machine.ports import CPUS, MEMORY_NODES, Unit
from hosttune.machine.side_by_side import WORKERS
from hosttune.passes.apply import apply
from hosttune.passes.request import Request
from tests.fast.running_daemon import RunningDaemon

CI = "4-15,20-31"


@pytest.fixture
def machine(box, server):
    return box.machine_with_live_engine()


def run(box, machine):
    return apply(machine, Request(str(box.config_path)), lambda *_: None).errors


def pin_of(server, container_id):
    return server.containers[container_id]["HostConfig"]["CpusetCpus"]


@pytest.mark.parametrize("version", ["1.41", "1.54"])
def test_the_api_version_is_negotiated_and_only_matches_are_inspected(
    box, machine, server, version
):
    server.version = version
    runner, other = server.add("forgejo-runner"), server.add("bystander")
    assert run(box, machine) == []
    assert (pin_of(server, runner), pin_of(server, other)) == (CI, "")
    server.requests.clear()
    assert run(box, machine) == []
    paths = ["containers/json", f"containers/{runner}/json"]
    assert server.requests == [f"GET /v{version}/{path}" for path in paths]


def test_an_image_rule_survives_a_pull_that_moves_the_tag(box, machine, server):
    box.config("lanes: {ci: {cores: 0-1, containers: [{image: redis}]}}")
    container_id = server.add("cache", image="redis:7")
    server.containers[container_id]["ListedImage"] = "sha256:" + "ab" * 32
    run(box, machine)
    assert pin_of(server, container_id) == "0-1,16-17"


def test_a_discarded_pin_is_a_failure(box, machine, server):
    server.add("forgejo-runner")
    server.warnings = ["Your kernel does not support cpuset. Cpuset discarded."]
    (error,) = run(box, machine)
    assert "Docker discarded the pin" in error


@pytest.mark.parametrize("name", ["Docker", "Podman"])
def test_an_update_names_only_the_pin_and_what_podman_would_forget(machine, server, name):
    policy = {"RestartPolicy": {"Name": "always"}}
    job = server.add("job", **policy)
    machine.containers.is_podman = name == "Podman"
    machine.containers.pin(job, CPUS, CpuSet([1, 2]))
    machine.containers.pin(job, MEMORY_NODES, CpuSet([0]))
    kept = policy if name == "Podman" else {}
    assert server.updates == [{"CpusetCpus": "1-2", **kept}, {"CpusetMems": "0", **kept}]


def test_a_missing_container_is_gone_to_a_look_and_an_error_to_a_pin(machine):
    assert machine.containers.cgroup_driver() == "systemd"
    assert machine.containers.inspect("no such id") is None
    with pytest.raises(Incomplete, match="Docker answered: No such container"):
        machine.containers.pin("no such id", CPUS, CpuSet([1]))


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (b'HTTP/1.1 500 Oops\r\n\r\n{"message": "disk full"}', "answered: disk full"),
        (b"HTTP/1.1 403 Oops\r\n\r\nnot allowed\n", "answered: not allowed"),
        (b"HTTP/1.1 500 Oops\r\n\r\n[1]", "answered: [1]"),
        (b"HTTP/1.1 502 Bad Gateway\r\n\r\n", "answered: 502 Bad Gateway"),
        (b"HTTP/1.1 200 OK\r\n\r\n<html>", "cannot be reached: Expecting value"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{", "cannot be reached: IncompleteRead"),
        (b"hello", "cannot be reached: hello"),
        (b"", "cannot be reached: Remote end closed"),
    ],
)
def test_a_bad_reply_is_explained(machine, server, reply, message):
    server.raw_reply = [reply]
    with pytest.raises(Incomplete) as caught:
        machine.containers.inspect("job")
    assert str(caught.value).startswith(f"Docker {message}")


def test_a_reply_that_trickles_for_ever_misses_the_deadline(machine, server, monkeypatch):
    monkeypatch.setattr(docker, "DEADLINE_SECONDS", 1)
    server.raw_reply = itertools.chain([b"HTTP/1.1 200 OK\r\n\r\n"], itertools.repeat(b" "))
    with pytest.raises(NoAnswer):
        machine.containers.inspect("job")


def test_a_socket_that_needs_root_says_so(machine, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, os.strerror(13))

    monkeypatch.setattr(socket.socket, "connect", refuse)
    with pytest.raises(Incomplete, match=r"cannot be reached: Permission denied.*with sudo"):
        machine.containers.list()


def test_a_container_that_never_answers_costs_only_itself(box, machine, server, monkeypatch):
    monkeypatch.setattr(docker, "DEADLINE_SECONDS", 1)
    server.stalled.add(server.add("buildx_buildkit_stuck"))
    runner = server.add("forgejo-runner")
    (error,) = run(box, machine)
    assert "buildx_buildkit_stuck cannot be read: Docker did not answer" in error
    assert pin_of(server, runner) == CI


@pytest.mark.parametrize("answers_ping", [False, True])
@pytest.mark.parametrize("frozen_from", ["json", "update"])
def test_a_docker_that_freezes_in_a_pass_costs_one_deadline(
    box, machine, server, monkeypatch, frozen_from, answers_ping
):
    monkeypatch.setattr(docker, "DEADLINE_SECONDS", 2)
    monkeypatch.setattr(docker, "SECOND_CHANCE_SECONDS", 1)
    jobs = [server.add(f"FORGEJO-ACTIONS-{number}") for number in range(30)]
    server.freezes_at, server.pings_while_frozen = frozen_from, answers_ping
    errors = run(box, machine)
    # Docker answers a ping while containerd hangs, and then one more round of calls is tried.
    assert 0 < len(server.unanswered) <= WORKERS * (2 if answers_ping else 1)
    assert any("left alone for the rest of this pass" in error for error in errors)
    assert (box.policies()[4_500_000], box.gpus()) == (CI, [(400, True)] * 2)

    server.freezes_at, server.is_frozen = None, False
    monkeypatch.setattr(docker, "DEADLINE_SECONDS", 20)
    assert run(box, machine) == []
    assert {pin_of(server, job) for job in jobs} == {CI}


def test_the_daemon_says_at_once_that_it_has_given_up_on_the_docker(server, running, monkeypatch):
    monkeypatch.setattr(docker, "DEADLINE_SECONDS", 2)
    monkeypatch.setattr(docker, "SECOND_CHANCE_SECONDS", 1)
    server.add("FORGEJO-ACTIONS-1")
    server.freezes_at = "update"
    running.log.clear()
    running.reload()
    ((level, line),) = running.log
    assert (level, "has stopped answering" in line) == (Level.ERROR, True)


def test_a_docker_that_stops_during_an_update_is_not_woken_for_the_read_back(
    box, machine, server, monkeypatch
):
    def stop():
        machine.units.by_name["docker.service"] = Unit(active_state="inactive")
        server.requests.clear()

    monkeypatch.setattr(docker, "_DOCKER_SOCKETS", (machine.containers.socket,))
    machine.units.by_name |= {"docker.service": Unit(), "docker.socket": Unit()}
    server.add("forgejo-runner")
    server.dies = stop
    (error,) = run(box, machine)
    assert server.requests == []
    assert "(lane ci, config) failed: Docker is not running" in error


def test_a_docker_on_another_host_is_not_contacted(box, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "tcp://engine.invalid:2375")
    machine = box.machine()
    with pytest.raises(Incomplete, match="unix://"):
        docker.Docker(machine.files, machine.units).list()


@pytest.mark.parametrize(
    "text",
    ["DOCKER_HOST={}", '# DOCKER_HOST=a\nDOCKER_HOST=b\r\n DOCKER_HOST = "{}" \r\nOTHER=c\n'],
)
def test_a_typed_command_reaches_the_docker_of_the_units(box, server, monkeypatch, text):
    def names():
        machine = box.machine()
        return [container.name for container in docker.Docker(machine.files, machine.units).list()]

    server.add("job")
    box.put({"/etc/default/hosttune": text.format("tcp://engine.invalid")})
    assert names() == ["job"]
    monkeypatch.delenv("DOCKER_HOST")
    box.put({"/etc/default/hosttune": text.format(server.host)})
    assert names() == ["job"]


def test_a_container_of_another_docker_is_not_taken_for_gone(box, server):
    def through_the_other_docker(releases):
        machine = box.machine()
        recorded = machine.containers
        machine.containers = docker.Docker(machine.files, machine.units)
        machine.containers.by_id = recorded.by_id
        request = Request(str(box.config_path), releases=releases)
        return apply(machine, request, lambda *_: None).errors

    box.config("lanes: {ci: {cores: 4-15, containers: [forgejo-runner]}}")
    box.apply()
    assert through_the_other_docker(releases=False) == []
    (error,) = through_the_other_docker(releases=True)
    assert "forgejo-runner still runs, but not under this engine" in error
    assert box.runs_on("forgejo-runner") == CI
    box.run("revert")
    assert box.runs_on("forgejo-runner") == "0-31"


@pytest.fixture
def running(box, machine, monkeypatch):
    monkeypatch.setattr(daemon, "RECONNECT_SECONDS", (0.01, 3600))
    running = RunningDaemon(box, machine)
    running.expect("STATUS=")  # the pass after it has connected
    yield running
    running.stop()


def test_an_event_pins_its_container_and_wakes_no_gpu(machine, server, running):
    visits = []
    machine.gpus.read = lambda *numbers: visits.append(numbers)
    unannounced, job = server.add("FORGEJO-ACTIONS-1"), server.add("FORGEJO-ACTIONS-2")
    server.announce(job)
    running.expect("STATUS=")
    assert (pin_of(server, job), pin_of(server, unannounced), visits) == (CI, "", [])


def test_an_event_after_an_edit_applies_the_whole_edit(box, server, running):
    box.edit("cores: 0-3", "cores: 0-7")
    box.edit("400 W", "500 W")
    server.announce(job := server.add("FORGEJO-ACTIONS-1"))
    running.expect("STATUS=")
    assert pin_of(server, job) == box.policies()[4_500_000] == "8-15,24-31"
    assert box.gpus() == [(500, True)] * 2


@pytest.mark.parametrize("edit", [("400 W", "400"), ("400 W", "900 W")])
def test_after_a_refused_edit_it_goes_on_with_the_last_config_and_says_so_once(
    box, server, running, edit
):
    running.log.clear()
    box.edit("cores: 0-3", "cores: 0-7")
    box.edit(*edit)
    job = server.add("FORGEJO-ACTIONS-1")
    for _ in range(3):
        server.announce(job)
        running.reload()
    assert pin_of(server, job) == box.policies()[4_500_000] == CI
    assert len(running.log) == len(set(running.log))
    assert any(level == Level.ERROR and "power_limit" in line for level, line in running.log)
    assert any("the last accepted one stays in force" in line for _, line in running.log)
    box.edit(*reversed(edit))
    running.reload()
    assert pin_of(server, job) == "8-15,24-31"
    assert (Level.NOTICE, "the config is valid now") in running.log


def test_it_reconnects_and_looks_at_what_it_missed(server, running):
    missed = server.add("FORGEJO-ACTIONS-1")
    server.events.put(None)
    assert server.updated.acquire(timeout=30)
    assert pin_of(server, missed) == CI


def test_a_missed_deadline_is_an_error_only_the_second_time(machine, running):
    def late(*_):
        raise NoAnswer("Docker did not answer within 20 s")

    running.log.clear()
    machine.containers.list = late
    for _ in range(3):
        running.reload()
    assert [level for level, _ in running.log] == [Level.INFO, Level.ERROR]
