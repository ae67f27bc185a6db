"""Which GPUs a container has, from the engine's own description of it."""

from dataclasses import replace

import pytest

from hosttune.machine.cgroups import ROOT
from hosttune.machine.pci import ARCHITECTURE, DRIVER_CARDS, PCI
from hosttune.machine.ports import Unit
from hosttune.machine.recorded import RecordedMachine
from hosttune.machine.sysfs import NODE
from hosttune.passes.apply import apply
from hosttune.passes.request import Request
from hosttune.tenants.reload_guard import legacy_gpu_containers
from tests.fast import machines
from tests.fast.box import Box

NEAR, FAR = "0000:11:00.0", "0000:21:00.0"  # indices 0 and 1, on nodes 0 and 1
UUIDS = [f"GPU-0000000{number}-0000-0000-0000-000000000000" for number in (0, 1)]
SWAPPED_MINORS = {
    f"{DRIVER_CARDS}/{address}/information": f"GPU UUID: \t {uuid}\nDevice Minor: \t {minor}\n"
    for address, uuid, minor in zip((NEAR, FAR), UUIDS, (1, 0), strict=True)
}


def gpus(driver="", **request):
    return {"DeviceRequests": [{"Driver": driver, "Capabilities": [["gpu"]], **request}]}


def nodes(*names):
    return {"Devices": [{"PathOnHost": f"/dev/nvidia{name}"} for name in names]}


def runtime(*env):
    return {"Runtime": "nvidia", "env": env}


@pytest.fixture
def box(tmp_path):
    box = Box(tmp_path, machines.machine(4, 1, sockets=2, gpu_nodes=[0, 1]))
    box.put(SWAPPED_MINORS)
    box.config("lanes: {near: {cores: {numa: 0}, containers: [llm]}}")
    return box


@pytest.mark.parametrize(
    ("host", "is_legacy"),
    [
        ({}, False),
        (gpus(Count=-1), True),
        (gpus(Count=1), True),
        (gpus(Count=0), False),
        (gpus("nvidia", DeviceIDs=["1"]), True),
        (gpus("cdi", DeviceIDs=["nvidia.com/gpu=all"]), False),
        (runtime(), False),
        (runtime("NVIDIA_VISIBLE_DEVICES="), False),
        (runtime("NVIDIA_VISIBLE_DEVICES=void"), False),
        (runtime("NVIDIA_VISIBLE_DEVICES=none", "CUDA_VERSION=8.0"), False),
        (runtime("NVIDIA_VISIBLE_DEVICES=all"), True),
        (runtime("CUDA_VERSION=8.0"), True),
        (runtime("CUDA_VERSION=12.4", "NVIDIA_REQUIRE_CUDA=cuda>=12.4"), False),
        ({"env": ["NVIDIA_VISIBLE_DEVICES=all"]}, False),
        (gpus(Count=-1) | nodes("-uvm"), True),
        (gpus(Count=-1) | nodes(0, 1), True),
        (gpus(Count=-1) | nodes(0, "ctl", "-uvm"), True),
        (gpus(Count=-1) | nodes(0, 1, "ctl", "-uvm"), False),
        (gpus(DeviceIDs=["0"]) | nodes(0, "ctl", "-uvm"), True),
        (gpus(DeviceIDs=["0"]) | nodes(1, "ctl", "-uvm"), False),
        (gpus(DeviceIDs=[UUIDS[1]]) | nodes(0, "ctl", "-uvm"), False),
        (gpus(DeviceIDs=["0:1"]) | nodes(0, 1, "ctl", "-uvm"), True),
    ],
)
def test_a_legacy_gpu_container_is_never_updated_and_holds_back_a_reload(
    box, server, host, is_legacy
):
    machine = box.machine_with_live_engine()
    details = server.containers[server.add("llm", **host)]
    assert apply(machine, Request(str(box.config_path)), lambda *_: None).errors == []
    assert details["HostConfig"]["CpusetCpus"] == ("" if is_legacy else "0-1")
    details["State"] |= {"Status": "running", "Running": True}
    assert legacy_gpu_containers(machine) == ["llm"] * is_legacy


def test_podman_runs_the_hook_under_any_runtime(box, server):
    machine = box.machine_with_live_engine()
    machine.containers.is_podman = True
    server.add("llm", running=True, Runtime="oci", env=["NVIDIA_VISIBLE_DEVICES=all"])
    server.add("web", running=True, Runtime="oci")
    assert legacy_gpu_containers(machine) == ["llm"]


@pytest.mark.parametrize(
    ("process", "at_risk"),
    [
        ({"root/dev/null": "", "environ": "PATH=/bin\0"}, False),
        ({"root/dev/null": "", "environ": "NVIDIA_VISIBLE_DEVICES=0\0"}, True),
        ({"root/dev/nvidiactl": ""}, True),
        ({}, True),
    ],
)
def test_a_container_of_the_other_engine_holds_back_a_reload(box, process, at_risk):
    box.put({f"{ROOT}/machine.slice/libpod-1f.scope/container/cgroup.procs": "7\n"})
    box.put({f"/proc/7/{name}": text for name, text in process.items()})
    assert legacy_gpu_containers(box.machine()) == ["Podman container 1f"] * at_risk


def gpu_checks(box):
    document = box.json("doctor", code=1)  # the timer is not installed
    found = {f["check"]: f["saw"] + f["fix"] for f in document["findings"]}
    return found, next(check for check in document["checks"] if check["id"] == "gpu-numa")


@pytest.mark.parametrize(
    ("host", "is_far"),
    [
        (nodes(1, "ctl"), False),
        (nodes(0, "ctl"), True),
        (gpus(Count=1), False),
        (gpus(DeviceIDs=["1"]), True),
        (gpus("cdi", DeviceIDs=["nvidia.com/gpu=0"]), False),
        (gpus("cdi", DeviceIDs=["nvidia.com/gpu=1:0"]), True),
        (gpus(DeviceIDs=[f"MIG-{UUIDS[1]}/1/0"]), True),
    ],
)
def test_doctor_finds_the_card_also_in_a_snapshot(box, server, tmp_path, host, is_far):
    inspected = box.machine_with_live_engine().containers.inspect(server.add("llm", **host))
    box.replace(containers=[replace(inspected, running=True)])
    box.run("snapshot", "-o", tmp_path / "again.json")
    box.path = tmp_path / "again.json"
    found, _ = gpu_checks(box)
    assert (FAR in found.get("gpu-numa", "")) == ("gpu-numa" in found) == is_far


def test_a_count_of_one_is_advised_as_one_card_and_a_mig_slice_is_said_to_be_skipped(box, server):
    engine = box.machine_with_live_engine().containers
    ids = [server.add("llm", **gpus(Count=1)), server.add("mig", **gpus(DeviceIDs=["MIG-1a"]))]
    box.replace(containers=[replace(engine.inspect(id_), running=True) for id_ in ids])
    _, check = gpu_checks(box)
    assert (check["status"], "MIG-1a of container mig" in check["reason"]) == ("skipped", True)
    assert "--device=nvidia.com/gpu=0 " in box.run("doctor", code=1).stdout


def test_an_earlier_recording_of_a_container_without_a_gpu_agrees_with_doctor(box):
    box.start("llm", gpus=("void",), legacy_gpu=True)
    assert legacy_gpu_containers(box.machine()) == []
    assert "legacy-gpu" not in gpu_checks(box)[0]


@pytest.mark.parametrize(("architecture", "local"), [("aarch64", "0,2"), ("x86_64", "0")])
def test_local_memory_keeps_the_memory_of_the_gpus(box, architecture, local):
    box.put({path: None for path in box.recording().files if "/cpufreq/" in path})
    box.put({f"{NODE}/node2/cpulist": "", f"{NODE}/has_memory": "0-2", ARCHITECTURE: architecture})
    box.start("llm", gpus=(NEAR,))
    box.edit("containers", "memory_nodes: local, containers")
    box.apply()
    assert box.runs_on("llm", "memory_nodes") == local
    assert "gpu-numa" not in gpu_checks(box)[0]
    box.edit("local", "[0]")
    assert ("add node 2" in gpu_checks(box)[0].get("gpu-numa", "")) == (local == "0,2")


def test_a_uuid_is_placed_at_boot_before_the_driver_has_loaded(box):
    box.config(f"lanes: {{feeders: {{cores: {{near_gpu: {UUIDS[1]}}}, max_frequency: 2 GHz}}}}")
    loaded = box.recording()

    def boot_early():
        box.put(dict.fromkeys(SWAPPED_MINORS))
        box.replace(gpus=None)
        box.new_boot()
        box.set_policies("0-3", "scaling_max_freq", 5_000_000)

    boot_early()
    assert "PCI address" in box.apply("--only", "frequency,units", code=3)[0]
    box.save(loaded)
    box.apply()
    boot_early()
    box.apply("--only", "frequency,units")
    assert box.policies()[2_000_000] == box.runs_on("hosttune-feeders.slice") == "2-3"

    box.new_boot()
    box.put({path: None for path in box.recording().files if path.startswith(f"{PCI}/{FAR}")})
    box.apply("--only", "frequency,units", code=3)


def test_the_snap_gets_advice_for_its_own_service_and_settings(box):
    box.replace(units={"snap.docker.dockerd.service": Unit()})
    box.start("llm", cgroup="/docker/llm")
    page = box.run("doctor", code=1).stdout
    assert "sudoedit /var/snap/docker/current/config/daemon.json" in page
    assert "systemctl restart snap.docker.dockerd.service" in page


def test_a_range_that_starts_at_half_a_watt_can_be_written(box):
    box.replace(gpus=[replace(card, min_limit=52_500) for card in box.recording().gpus])
    box.config("gpus: {all: {power_limit: 50 W}}")
    assert "write 52.5 W to 600 W" in box.apply(code=2)[0]
    box.edit("50 W", "52.5 W")
    box.apply()
    assert [card.power_limit for card in RecordedMachine(box.recording()).gpus.read()] == [
        52_500
    ] * 2
