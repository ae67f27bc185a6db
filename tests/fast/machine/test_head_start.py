"""The daemon writes a container's cgroup ahead of a Docker that it has seen do the same."""

from dataclasses import replace

import pytest

from hosttune.cpuset import CpuSet
from hosttune.daemon import loop as daemon
from hosttune.data.workstation import container
from hosttune.errors import Incomplete
from hosttune.machine import cgroups
from tests.fast.running_daemon import RunningDaemon

CI, EVERY = "4-15,20-31", "0-31"


class Host:
    def __init__(self, box):
        box.apply()
        self.machine = box.machine()
        self.docker = self.machine.containers
        self.real_pin = self.update = self.docker.pin
        self.docker.pin = self._pin
        self.found_by_docker = []
        self.running = RunningDaemon(box, self.machine)

    def _pin(self, container_id, *arguments):
        self.found_by_docker.append(self.runs_on(container_id))
        self.update(container_id, *arguments)

    def store(self, container_id, _, cpus):
        self.docker.by_id[container_id] = replace(self.docker.by_id[container_id], cpus=cpus)

    def runs_on(self, container_id):
        cgroup = self.docker.inspect(container_id).cgroup
        return str(cgroups.effective(self.machine.files, cgroup, "cpus"))

    def send(self, message):
        self.running.daemon.inbox.put(message)
        self.running.expect("STATUS=")

    def start(self):
        job = container(f"FORGEJO-ACTIONS-{len(self.docker.by_id)}", "busybox")
        self.docker.by_id[job.id] = job
        cgroup = self.docker.inspect(job.id).cgroup
        self.machine.files.put(cgroups.request_path(cgroup, "cpus"), "\n")
        self.send(job.id)
        return job.id

    def logged(self, text):
        return sum(text in line for _, line in self.running.log)


@pytest.fixture
def host(box, monkeypatch):
    monkeypatch.setattr(daemon, "RECONNECT_SECONDS", (3600,))
    host = Host(box)
    yield host
    host.running.stop()


def test_docker_proves_itself_once_for_each_connection(host):
    jobs = [host.start(), host.start()]
    host.send(daemon.Signal.RESYNC)
    jobs += [host.start(), host.start()]
    assert host.found_by_docker == [EVERY, CI, EVERY, CI]
    assert [str(host.docker.inspect(job).cpus) for job in jobs] == [CI] * 4


def test_a_docker_that_only_stores_pins_is_not_covered_for(host):
    host.update = host.store
    assert [host.runs_on(host.start()) for _ in range(3)] == [EVERY] * 3
    assert host.logged("accepted the pin but does not enforce it") == 3


def test_the_events_of_a_pin_that_fails_do_not_spin_the_daemon(host):
    host.update = host.store
    job = host.start()
    host.running.expect("WATCHDOG=1")
    for _ in range(10):
        host.running.daemon.inbox.put(job)
        host.running.expect("WATCHDOG=1")
    assert len(host.found_by_docker) == 3

    host.update = host.real_pin
    assert host.runs_on(host.start()) == CI
    assert host.runs_on(job) == EVERY
    host.running.reload()
    assert host.runs_on(job) == CI

    host.store(job, "cpus", CpuSet.parse("0-1"))
    host.send(job)
    assert str(host.docker.inspect(job).cpus) == CI


def test_a_pin_that_is_undone_before_it_is_read_back_is_not_blamed_on_docker_alone(host):
    host.update = lambda job, setting, _: host.real_pin(job, setting, CpuSet.parse("0-1"))
    host.start()
    assert host.logged("runs it on 0-1; it stores 0-1, so a rival may have undone the pin") == 1


def test_an_update_that_fails_after_the_head_start_is_reported_and_tried_again(host):
    def refuse(*_):
        raise Incomplete("it broke")

    host.start()
    host.update = refuse
    job = host.start()
    assert (host.runs_on(job), host.logged("failed: it broke")) == (CI, 1)

    host.update = host.real_pin
    host.running.reload()
    assert str(host.docker.inspect(job).cpus) == CI
    assert host.logged("drift") == 0
