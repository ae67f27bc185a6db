"""Whatever started before hosttune still starts."""

import json

import pytest

from hosttune.cpuset import CpuSet
from hosttune.machine.ports import LEDGER_PATH
from hosttune.machine.recorded.files import RecordedFiles
from hosttune.machine.sysfs import NODE
from hosttune.machine.unit_sources import UnitSources
from hosttune.passes.apply import apply
from hosttune.passes.request import Request
from tests.fast.box import Box

LANE, OPEN, ALL = "0-3,16-19", "4-15,20-31", "0-31"
DEFINED, RUNNING = "/etc/libvirt/qemu/{}.xml", "/run/libvirt/qemu/{}.xml"


def shield(box, prod="", ci=""):
    box.config(
        f"lanes: {{prod: {{cores: 0-3, exclusive: true, {prod}}}, ci: {{cores: rest, {ci}}}}}"
    )


def state(box, code=0):
    return box.json("status", code=code)["lanes"][0]["shield"]


def service(box, name, affinity="", nodes="", **fields):
    """A pin that hosttune has given it stays."""
    pins = {"affinity": CpuSet.parse_or_empty(affinity), "numa_mask": CpuSet.parse_or_empty(nodes)}
    box.add_unit(name, {"cpus": box.unit(name).cpus, **pins, **fields})


def domain(*elements):
    return f"<domain><memory unit='KiB'>1</memory>{''.join(elements)}</domain>"


def is_named_everywhere(box, *parts):
    """By every command that judges the host, before the pins are written and afterwards."""
    said = [box.run("apply", "--dry-run", code=3).output, "\n".join(box.apply(code=3))]
    said += box.run("check", code=3).output, box.run("doctor", code=1).output
    assert all(line.startswith("error: ") for line in box.apply(code=3))
    return all(part in text for part in parts for text in said)


@pytest.fixture
def sealable(box):
    """With no Docker, so that system.slice can be pinned whole."""
    box.remove_unit("docker.service")
    box.replace(containers=[])
    return box


@pytest.fixture
def two_nodes(sealable):
    nodes = {f"{NODE}/{name}": "0-1" for name in ("online", "has_memory", "has_cpu")}
    sealable.put(nodes | {f"{NODE}/node0/cpulist": LANE, f"{NODE}/node1/cpulist": OPEN})
    return sealable


@pytest.mark.parametrize("name", ["docker.service", "snap.docker.dockerd.service"])
@pytest.mark.parametrize("active_state", ["active", "inactive"])
def test_dockers_daemon_keeps_every_cpu_for_containers_to_come(sealable, name, active_state):
    sealable.add_unit(name, {"active_state": active_state})
    sealable.add_unit("containerd.service", {})
    shield(sealable)
    sealable.apply()
    assert (sealable.runs_on("system.slice"), str(sealable.unit(name).cpus)) == (ALL, "")
    assert sealable.runs_on("containerd.service") == OPEN
    assert state(sealable) == "guarded"
    assert "dockerd is never moved" in sealable.run("status").stdout
    assert sealable.apply() == []


def test_a_pin_that_the_operator_gave_docker_stays(box):
    box.pin_unit("docker.service", "8-15")
    shield(box)
    box.apply()
    assert (box.runs_on("docker.service"), box.runs_on("system.slice")) == ("8-15", OPEN)
    assert state(box) == "sealed"


def test_docker_stays_within_the_own_pin_of_a_slice_that_is_widened_for_tenants(box):
    box.put({"/etc/systemd/system/system.slice": "[Slice]\nAllowedCPUs=4-9\n"})
    box.add_unit("system.slice", {"cpus": CpuSet.parse("4-9")})
    shield(box, "containers: [sglang]")
    box.apply()
    assert box.apply() == []
    assert (box.runs_on("docker.service"), box.runs_on("sglang")) == ("4-9", LANE)


def test_docker_in_a_slice_of_its_own_leaves_the_system_slice_whole(box):
    box.add_unit("docker.service", {"slice": "dockerd.slice"})
    shield(box)
    box.apply()
    assert (box.runs_on("docker.service"), box.runs_on("system.slice")) == (ALL, OPEN)


def test_docker_is_freed_from_a_pin_of_the_shields_and_the_old_memory_goes(box):
    box.add_unit("cron.service", {})
    shield(box, "containers: [sglang]")
    box.apply()
    ledger = box.ledger()
    del ledger["revision"]
    pin = ledger["entries"]["shield/cpus/cron.service"] | {"cgroup": "/system.slice/docker.service"}
    old = {"shield/cpus/docker.service": pin, "shield/cpu_quota/largest": {"found": "0"}}
    box.put({LEDGER_PATH: json.dumps(ledger | {"entries": ledger["entries"] | old})})
    box.pin_unit("docker.service", OPEN)
    box.apply()
    assert (box.runs_on("docker.service"), str(box.unit("docker.service").cpus)) == (ALL, "")
    assert old.keys().isdisjoint(box.ledger()["entries"])


def test_a_lane_that_names_docker_yields_to_a_container_that_it_would_refuse(box):
    box.start("quota", running=False, cpu_quota=30.0, is_plain_quota=True)
    shield(box, ci="units: [docker.service]")
    box.start("big", running=False, cpu_quota=24.5)
    assert is_named_everywhere(box, "container big with `--cpus 24.5`", "lower that to 24 or less")
    assert (box.runs_on("docker.service"), state(box, 3)) == (ALL, "leaking")
    box.stop_docker()
    box.apply(code=3)
    assert box.runs_on("docker.service") == ALL
    box.start_docker()
    box.remove("big")
    box.apply()
    assert box.runs_on("docker.service") == OPEN


@pytest.mark.parametrize("active_state", ["active", "inactive"])
@pytest.mark.parametrize("ci", ["", "units: [system.slice]"])
def test_a_service_keeps_the_cpus_of_its_affinity(sealable, active_state, ci):
    box = sealable
    service(box, "chrony.service", "0-1", active_state=active_state)
    service(box, "partly.service", "3-4")
    shield(box, ci=ci)
    assert is_named_everywhere(box, "CPUAffinity=0-1", "sudo systemctl edit chrony.service")
    assert box.runs_on("system.slice") == f"0-1,{OPEN}"
    assert active_state == "inactive" or box.runs_on("chrony.service") == f"0-1,{OPEN}"
    assert (box.runs_on("nginx.service"), box.runs_on("partly.service")) == (OPEN, OPEN)
    assert state(box, 3) == "leaking"

    service(box, "chrony.service", active_state=active_state)
    box.apply()
    assert (box.runs_on("system.slice"), state(box)) == (OPEN, "sealed")


def test_a_pin_that_is_already_written_is_widened_and_later_given_back(box):
    service(box, "chrony.service")
    shield(box)
    box.apply()
    service(box, "chrony.service", "2", active_state="inactive")
    box.apply(code=3)
    assert str(box.unit("chrony.service").cpus) == f"2,{OPEN}"
    box.run("revert")
    assert not box.unit("chrony.service").cpus


def test_an_affinity_that_never_could_start_is_no_concern(box):
    service(box, "broken.service", "64")
    shield(box)
    box.apply()
    assert box.runs_on("broken.service") == OPEN


@pytest.mark.parametrize("rule", ["api.service", "'ap*.service'"])
def test_a_tenant_keeps_an_affinity_outside_its_lane(box, rule):
    service(box, "api.service", "8")
    shield(box, f"units: [{rule}, nginx.service]")
    assert is_named_everywhere(box, "keeps CPUs 8 outside lane prod", f"move it into {LANE}")
    assert (box.runs_on("api.service"), box.runs_on("nginx.service")) == ("0-3,8,16-19", LANE)
    assert "unit api.service may run outside the lane" in box.run("status", code=3).stdout
    box.edit("cores: 0-3", "cores: 8-9")
    box.apply()
    assert box.runs_on("api.service") == "8-9,24-25"


def test_the_pass_at_boot_leaves_room_for_what_has_not_started_yet(box):
    box.add_unit("docker.service", {"active_state": "inactive"})
    service(box, "api.service", "8", active_state="inactive", slice="hosttune-prod.slice")
    box.replace(containers=None)
    box.config("lanes: {prod: {cores: 0-3}}")
    for _ in range(2):
        box.apply("--only", "units", code=3)
        assert str(box.unit("hosttune-prod.slice").cpus) == "0-3,8,16-19"
    box.remove_unit("api.service")
    shield(box, "containers: [db]")
    box.apply("--only", "units,shield")
    assert (box.runs_on("system.slice"), box.runs_on("user.slice")) == (ALL, OPEN)


def test_a_lanes_own_slice_makes_room_for_a_service_in_it(box):
    service(box, "api.service", "8", slice="hosttune-prod.slice")
    box.config("lanes: {prod: {cores: 0-3}}")
    assert is_named_everywhere(box, "CPUAffinity=8")
    assert box.runs_on("api.service") == "0-3,8,16-19"


@pytest.mark.parametrize("rule", ["api.service", "system.slice"])
def test_a_tenant_keeps_the_nodes_of_its_memory_policy(two_nodes, rule):
    service(two_nodes, "api.service", nodes="1")
    two_nodes.config(f"lanes: {{prod: {{cores: 0-3, memory_nodes: 0, units: [{rule}]}}}}")
    assert is_named_everywhere(two_nodes, "NUMAMask=1")
    assert two_nodes.runs_on("api.service", "memory_nodes") == "0-1"
    assert two_nodes.runs_on("api.service") == LANE


@pytest.mark.parametrize(
    ("element", "kept"),
    [
        ("<vcpupin vcpu='0' cpuset='1'/><vcpupin vcpu='1' cpuset='3-4'/>", "1"),
        ('<emulatorpin cpuset="0-2,^1"/>', "0,2"),
        ("<iothreadpin iothread='1' cpuset='2'/>", "2"),
        ("<vcpu placement='static' cpuset='0-1'>2</vcpu>", "0-1"),
    ],
)
def test_a_running_vm_keeps_the_cpus_of_its_pins(sealable, element, kept):
    pinned, other = sealable.start_vm("pinned", 500), sealable.start_vm("other", 501)
    sealable.add_cgroup(f"{pinned}/libvirt")
    sealable.put({RUNNING.format("pinned"): domain(element)})
    shield(sealable)
    assert is_named_everywhere(sealable, f"cpuset {kept}", "sudo virsh edit pinned")
    assert (sealable.runs_on(f"{pinned}/libvirt"), sealable.runs_on(other)) == (
        f"{kept},{OPEN}",
        OPEN,
    )
    assert state(sealable, 3) == "leaking"


def test_a_stopped_vm_is_named_and_its_slice_lets_it_start(sealable):
    pins = "<vcpupin vcpu='0' cpuset='1'/>", "<resource><partition>/lab/a.partition</partition>"
    sealable.put({DEFINED.format("asleep"): domain(*pins)})
    sealable.add_cgroup("/lab.slice")
    sealable.add_unit("lab.slice", {})
    shield(sealable)
    assert is_named_everywhere(sealable, "vm asleep keeps CPUs 1 of an exclusive lane")
    assert (sealable.runs_on("lab.slice"), state(sealable, 3)) == (f"1,{OPEN}", "leaking")


def test_libvirt_has_room_for_a_vm_that_nothing_defines_until_a_lane_names_its_slice(sealable):
    sealable.put({"/etc/libvirt/qemu/networks/default.xml": ""})
    shield(sealable)
    sealable.apply()
    assert (str(sealable.unit("machine.slice").cpus), state(sealable)) == ("", "guarded")
    assert "name machine.slice under another lane's" in sealable.run("doctor", code=1).stdout
    shield(sealable, ci="units: [machine.slice]")
    sealable.apply()
    assert (str(sealable.unit("machine.slice").cpus), state(sealable)) == (OPEN, "sealed")


def test_a_tenant_vm_keeps_pins_outside_its_lane(two_nodes):
    box, scope = two_nodes, two_nodes.start_vm("db", 500)
    box.config("lanes: {prod: {cores: 0-3, memory_nodes: 0, vms: [db]}}")
    box.put({RUNNING.format("db"): domain("<vcpupin vcpu='0' cpuset='9'/>")})
    assert is_named_everywhere(box, "vm db keeps CPUs 9 outside lane prod")
    assert (box.runs_on(scope), box.runs_on(scope, "memory_nodes")) == ("0-3,9,16-19", "0")
    box.put({RUNNING.format("db"): domain("<memory mode='strict' nodeset='1'/>")})
    assert is_named_everywhere(box, "numatune nodeset 1")
    assert (box.runs_on(scope), box.runs_on(scope, "memory_nodes")) == (ALL, "0-1")


def test_a_vm_that_starts_during_a_pass_waits_for_the_next(sealable):
    scope = sealable.start_vm("late", 500)
    sealable.put({RUNNING.format("late"): domain("<vcpupin vcpu='0' cpuset='1'/>")})
    shield(sealable)
    machine, looks = sealable.machine(), iter([[]])
    listing = machine.files.list
    machine.files.list = lambda path: (
        next(looks, listing(path)) if path == "/run/libvirt/qemu" else listing(path)
    )
    apply(machine, Request(str(sealable.config_path)), print)
    assert (sealable.runs_on(scope), sealable.runs_on("nginx.service")) == (ALL, OPEN)


def test_a_proxmox_vm_keeps_its_affinity(sealable):
    for number, text in ((100, "affinity: 2-3\n"), (101, "cores: 2\n[old]\naffinity: 1\n")):
        sealable.put({f"/etc/pve/qemu-server/{number}.conf": text})
        sealable.add_unit(f"{number}.scope", {"slice": "qemu.slice"})
    shield(sealable)
    assert is_named_everywhere(sealable, "affinity: 2-3", "/etc/pve/qemu-server/100.conf")
    assert (sealable.runs_on("100.scope"), sealable.runs_on("101.scope")) == ("2-15,20-31", OPEN)


def test_a_snapshot_holds_a_vms_pins_and_no_more_of_its_definition(sealable, tmp_path):
    secret = "<graphics type='vnc' passwd='sesame'/>"
    sealable.put({DEFINED.format("asleep"): domain("<vcpupin vcpu='0' cpuset='1'/>", secret)})
    sealable.put({"/run/libvirt/qemu/driver.pid": 77})
    shield(sealable)
    (tmp_path / "copy").mkdir()
    sealable.run("snapshot", "-o", tmp_path / "copy.json")
    copy = Box(tmp_path / "copy", tmp_path / "copy.json", sealable.config_path.read_text())
    assert sorted(copy.apply(code=3)) == sorted(sealable.apply(code=3))
    assert "sesame" not in copy.path.read_text()


def test_a_quiet_pass_of_a_config_that_names_no_pin_reads_no_definition(box):
    box.config("lanes: {ci: {cores: rest, max_frequency: 4 GHz}}")
    box.apply()
    machine, asked = box.machine(), []
    listing = machine.files.list
    machine.files.list = lambda path: asked.append(path) or listing(path)
    machine.units.with_own_pins = lambda: asked.append("/etc/systemd") or []
    assert apply(machine, Request(str(box.config_path)), print).errors == []
    assert asked and not [path for path in asked if path.startswith("/etc/")]


def test_the_services_with_a_pin_are_found_from_their_files():
    pin, vendor, local = (
        "[Service]\nCPUAffinity=0\n",
        "/usr/lib/systemd/system",
        "/etc/systemd/system",
    )
    texts = {
        f"{vendor}/own.service": pin,
        f"{vendor}/replaced.service": pin,
        f"{local}/replaced.service": "[Service]\n#CPUAffinity=0\n",
        f"{local}/dropped.service.d/pin.conf": pin,
        f"{vendor}/job@.service": pin,
        f"{local}/web-.service.d/pin.conf": pin,
        f"{vendor}/web-a.service": "",
        "/run/systemd/transient/run-1.service": pin,
    }
    loaded = ["job@1.service", "website.service", "web-b.slice"]
    found = UnitSources(RecordedFiles(texts)).services_that_set(["CPUAffinity"], lambda: loaded)
    expected = ["dropped", "job@1", "job@_", "own", "run-1", "web-a"]
    assert found == [f"{name}.service" for name in expected]
