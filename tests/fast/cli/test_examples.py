"""Each file in etc/examples, applied to a recording of the machine that it describes."""

from dataclasses import replace

from hosttune.data.workstation import container, workstation
from hosttune.machine.sysfs import EFFICIENCY_CPUS
from tests.fast.box import ROOT, Box
from tests.fast.machines import machine

EXAMPLES = ROOT / "etc/examples"
JOB_LABEL = {"com.gitlab.gitlab-runner.managed": "true"}


def applied(folder, example, recording, names):
    recording.containers.extend(container(name, "busybox") for name in names)
    box = Box(folder, recording, (EXAMPLES / f"{example}.yaml").read_text())
    box.run("check", "--config-only")
    box.apply()
    assert box.run("check").stdout == ""
    return box


def test_every_example_is_tested():
    tested = {name.removeprefix("test_") for name in globals()}
    assert {path.stem.replace("-", "_") for path in EXAMPLES.iterdir()} <= tested


def test_epyc_cpu_offload(tmp_path):
    epyc = machine(
        96, l3_cores=8, peak=4_500_000, gpu_nodes=[0, 0], watts=(150, 600), units=["user.slice"]
    )
    pins = {
        "llm-large": "8-79,104-175",
        "gateway": "0-7,96-103",
        "buildx_buildkit_ci0": "80-95,176-191",
    }
    box = applied(tmp_path, "epyc-cpu-offload", epyc, pins)
    assert {name: box.runs_on(name) for name in pins} == pins
    assert box.runs_on("user.slice") == "0-7,96-103"
    assert box.policies() == {4_500_000: "0-79,96-175", 3_000_000: "80-95,176-191"}
    assert box.gpus() == [(300, True)] * 2


def test_replica_per_gpu(tmp_path):
    pins = {
        "vllm-0": ("24-31,72-79", "1"),
        "vllm-1": ("0-7,48-55", "0"),
        "vllm-2": ("32-39,80-87", "1"),
        "vllm-3": ("8-15,56-63", "0"),
        "router": ("16-23,40-47,64-71,88-95", "0-1"),
    }
    box = applied(tmp_path, "replica-per-gpu", machine(48, sockets=2, gpu_nodes=[1, 0, 1, 0]), pins)
    assert {name: (box.runs_on(name), box.runs_on(name, "memory_nodes")) for name in pins} == pins
    assert box.policies() == {5_000_000: "0-95"}
    assert box.gpus() == [(600, True)] * 4


def test_two_socket_eight_gpus(tmp_path):
    nodes = [0] * 4 + [1] * 4
    server = machine(
        96, sockets=2, peak=3_800_000, gpu_nodes=nodes, watts=(200, 700), units=["user.slice"]
    )
    server.gpus[5] = replace(server.gpus[5], power_limit=350_000)
    feed = "0-15,48-63,96-111,144-159"
    pins = {
        "gpu-model": (feed, "0-1"),
        "cpu-model-0": ("16-43,112-139", "0"),
        "cpu-model-1": ("64-91,160-187", "1"),
        "dcgm-exporter": ("44-47,92-95,140-143,188-191", "0-1"),
    }
    box = applied(tmp_path, "two-socket-eight-gpus", server, pins)
    assert {name: (box.runs_on(name), box.runs_on(name, "memory_nodes")) for name in pins} == pins
    assert box.policies() == {
        2_800_000: "16-43,64-91,112-139,160-187",
        3_800_000: "0-15,44-63,92-111,140-159,188-191",
    }
    assert box.policies("scaling_governor")["performance"] == feed
    assert box.gpus() == [(700, True)] * 8


def test_intel_hybrid_desktop(tmp_path):
    desktop = machine(16, threads=1, units=["user.slice"])
    desktop.files[EFFICIENCY_CPUS] = "8-15\n"
    desktop.containers.append(container("runner-xyz-build", "node", JOB_LABEL))
    box = applied(tmp_path, "intel-hybrid-desktop", desktop, ["gitlab-runner", "jellyfin"])
    assert box.runs_on("gitlab-runner") == box.runs_on("runner-xyz-build") == "8-15"
    assert (box.runs_on("user.slice"), box.runs_on("jellyfin")) == ("0-7", "0-15")
    assert box.policies() == {5_000_000: "0-7", 3_000_000: "8-15"}
    assert box.policies("energy_performance_preference")["balance_power"] == "8-15"


def test_intel_hybrid_desktop_on_a_real_one(capture, tmp_path):
    recording = capture("intel-hybrid-4p8e").recording()
    recording = replace(recording, containers=[], units=machine(units=["user.slice"]).units)
    box = applied(tmp_path, "intel-hybrid-desktop", recording, ["buildx_buildkit_ci0"])
    assert (box.runs_on("user.slice"), box.runs_on("buildx_buildkit_ci0")) == ("0-7", "8-15")
    assert box.policies() == {4_800_000: "0-7", 3_000_000: "8-15"}


def test_quiet_by_day(tmp_path):
    box = Box(tmp_path, workstation(), (EXAMPLES / "quiet-by-day.yaml").read_text())
    for moment, khz, watts in [("10:00", 3_500_000, 400), ("22:00", 4_500_000, 500)]:
        box.apply("--at", f"2027-01-04 {moment}")
        assert box.policies()[khz] == "4-15,20-31" and box.gpus() == [(watts, True)] * 2
    assert box.policies("scaling_min_freq")[3_000_000] == "0-3,16-19"
