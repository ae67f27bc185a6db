"""From Linux 7.0, a reload of systemd empties the pins that systemd does not know."""

import pytest

from hosttune.data.workstation import container
from hosttune.engine.fights import FIGHT_HEALS
from hosttune.ledger import Actor
from hosttune.machine import cgroups
from hosttune.machine.sysfs import RELEASE
from hosttune.machine.writers import FOR_ANOTHER
from tests.fast.daemon.test_heal import Host

LANE, OPEN, ALL = "0-3", "4-31", "0-31"
SYSTEMD = Actor("systemd", 1, note=FOR_ANOTHER)


@pytest.fixture
def host(box):
    box.config("lanes: {prod: {cpus: 0-3, exclusive: true, containers: [sglang], vms: [db]}}")
    box.put({RELEASE: "7.0.4-amd64"})
    box.start("render", gpus=("all",), legacy_gpu=True)
    return box


def reload(box):
    machine = box.machine()
    machine.units.reload()
    box.save(machine.recording())


def drop_ins(box):
    return [path for path in box.recording().files if path.startswith("/run/systemd/transient/")]


def test_an_earlier_kernel_keeps_every_pin_and_no_scope_is_given_a_property(host):
    host.put({RELEASE: "6.19.2"})
    database = host.start_vm("db", 500)
    host.add_cgroup(f"{database}/libvirt")
    host.apply()
    reload(host)
    assert (host.apply(), drop_ins(host)) == ([], [])
    assert not cgroups.requested(host.machine().files, f"{database}/libvirt", "cpus")
    assert "reload" not in host.run("status").stdout


def test_a_stranger_without_a_gpu_keeps_its_pin_and_gets_its_own_back(host):
    host.start("picky", cpus="2-5")
    host.apply()
    reload(host)
    assert (host.runs_on("node-exporter"), host.runs_on("picky")) == (OPEN, "4-5")
    assert str(host.container("picky").cpus) == "2-5"
    host.run("revert")
    reload(host)
    assert (host.runs_on("node-exporter"), host.runs_on("picky")) == (ALL, "2-5")


def test_a_vms_threads_keep_their_pin(host):
    inner = [f"{host.start_vm(name, pid)}/libvirt" for pid, name in enumerate(["db", "other"], 500)]
    for cgroup in inner:
        host.add_cgroup(cgroup)
    host.apply()
    assert "vm " not in host.run("status").stdout.partition("a reload of systemd")[2].split("\n")[0]
    reload(host)
    assert [*map(host.runs_on, inner)] == [LANE, OPEN]
    assert [line for line in host.apply() if not line.startswith("container ")] == []
    assert host.json("status")["lanes"][0]["shield"] == "guarded"
    host.run("revert")
    assert [*map(host.runs_on, inner)] == [ALL, ALL]


def test_a_gpu_container_is_given_no_property_and_a_pass_heals_it(host):
    host.apply()
    ids = [host.container(name).id for name in ("sglang", "render")]
    assert not [path for path in drop_ins(host) if any(id_ in path for id_ in ids)]
    page = " ".join(host.run("status").stdout.split())
    assert "a reload of systemd unpins container sglang, container render until" in page
    reload(host)
    assert (host.runs_on("sglang"), host.runs_on("render")) == (ALL, ALL)
    assert len(host.apply()) == 2
    assert (host.runs_on("sglang"), host.runs_on("render")) == (LANE, OPEN)


@pytest.mark.parametrize(("release", "state"), [("6.12.48", "sealed"), ("7.1.0", "guarded")])
def test_a_lane_that_a_reload_would_open_is_not_sealed(host, release, state):
    host.put({RELEASE: release})
    host.config("lanes: {prod: {cpus: 0-3, exclusive: true}}")
    host.replace(units={}, containers=[])
    host.start("top", cgroup=f"/docker-{container('top', '').id}.scope", legacy_gpu=True)
    host.apply()
    assert host.json("status")["lanes"][0]["shield"] == state


@pytest.mark.parametrize(("name", "cpus"), [("sglang", LANE), ("render", OPEN), ("db", LANE)])
def test_the_daemon_heals_each_of_many_reloads_at_once(host, name, cpus):
    database = host.start_vm("db", 500)
    path = cgroups.request_path(database if name == "db" else host.container(name).cgroup, "cpus")
    daemon = Host(host)
    try:
        daemon.news()
        for _ in range(FIGHT_HEALS + 3):
            (line,) = daemon.undo(path, "", SYSTEMD)
            assert name in line and daemon.machine.files.read(path).strip() == cpus
    finally:
        daemon.running.stop()
