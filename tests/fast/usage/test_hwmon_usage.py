"""`measure` and `sweep gpu` on AMD and Intel cards."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
from pytest import approx

from hosttune.data.workstation import container
from hosttune.machine.gpu_watch import AllGpus
from hosttune.machine.hwmon_gpus import control_path
from hosttune.machine.pci import PCI
from tests.fast.hwmon_cards import APU, ARC, RADEON, WATT, apu, arc, hwmon, radeon, runtime_status
from tests.fast.machines import machine
from tests.fast.running import Running

CONFIG = "version: 1\nlanes:\n  main: {cores: rest}\n"
BENCH = ("--", "bench")


class WithHwmon(Running):
    """The Arc draws its limit while a command runs, and 20 W otherwise."""

    microjoules = 0.0
    busy_until = 0.0

    def sleep(self, seconds):
        if limit := self.files.read(hwmon(ARC, "power1_max")):
            self.microjoules += seconds * (int(limit) if self.time < self.busy_until else 20 * WATT)
            self.files.put(hwmon(ARC, "energy1_input"), f"{self.microjoules:.0f}\n")
        super().sleep(seconds)

    def watch_gpus(self):
        return nullcontext(AllGpus(self, self.files, self))

    def value(self, path):
        return self.files.read(path).strip()


@pytest.fixture
def make(tmp_path, monkeypatch):
    def make(files, nvidia=()):
        recording = machine(gpu_nodes=nvidia)
        recording = replace(recording, files=recording.files | files, gpus=recording.gpus or None)
        return WithHwmon(recording, tmp_path, monkeypatch, CONFIG)

    return make


def test_measure_reads_every_vendor_but_not_the_processors_gpu(make):
    clock = {f"{PCI}/{ARC}/drm/card1/gt_act_freq_mhz": "2100\n"}
    host = make(radeon() | arc() | apu() | clock, nvidia=(0,))
    _, amd, intel = host.json("measure", "--duration", "5s")["gpus"]
    assert (amd["number"], amd["name"], amd["percent"]["mean"]) == (1, f"AMD 744c at {RADEON}", 97)
    assert (amd["watts"], amd["clock_khz"], amd["celsius"]) == (250, 2_400_000, 64)
    assert (intel["watts"], intel["clock_khz"], intel["percent"]) == (approx(20), 2_100_000, None)


def test_a_container_has_only_the_cards_that_it_was_given(make):
    host = make(radeon(), nvidia=(0,))
    for name, gpus in {"rocm": ("dri",), "cuda": ("all",)}.items():
        item = replace(container(name, "image"), gpus=gpus)
        host.containers.by_id[item.id] = item
        host.load(name, threads=(1.0,), cores=1)
    host.cards[0].percent = 90
    host.files.put(f"{PCI}/{RADEON}/gpu_busy_percent", "0\n")
    result = host.json("measure", "--duration", "20s", code=1)
    (finding,) = (f for f in result["findings"] if f["kind"] == "spinning_thread")
    assert "rocm" in str(finding) and "GPU 1:" in str(finding)


def test_a_sample_says_which_card_sleeps_and_which_is_silent(make):
    host = make(apu())
    with host.watch_gpus() as watch:
        assert [(c.label, c.celsius) for c in watch.sample()] == [(APU, 88)]
        host.files.put(hwmon(APU, "temp1_input"), "\n")
        assert watch.sample()[0].error
        host.files.put(runtime_status(APU), "suspended\n")
        assert [(c.is_asleep, c.error) for c in watch.sample()] == [(True, "")]


@pytest.mark.parametrize("status", [0, 1])
def test_a_sweep_keeps_its_card_awake_and_leaves_it_as_it_was(make, status):
    host, during = make(radeon(limit=300) | {runtime_status(RADEON): "suspended\n"}, (0,)), []
    paths = (hwmon(RADEON, "power1_cap"), control_path(RADEON))
    host.behave = lambda: during.append([*map(host.value, paths)]) or (1, status, "")
    host.error = "NVML failed"
    result = host.json("sweep", "gpu", "amd", "--steps", "280.5W,min", *BENCH, code=3 * status)
    assert during == [[f"{261 * WATT}", "on"], [f"{280 * WATT}", "on"]][: 2 - status]
    assert [*map(host.value, paths)] == [f"{300 * WATT}", "auto"]
    assert [step["runs"][0]["gpu_watts"] for step in result["steps"]] == [250] * (2 - 2 * status)
    assert result["machine"]["swept_gpus"] == [RADEON] and not host.gpus.cards[0].persistence


def test_a_sweep_counts_intels_energy_only_while_the_command_runs(make):
    host = make(arc())

    def behave():
        host.busy_until = host.time + 2
        return 2, 0, ""

    host.behave = behave
    result = host.json("sweep", "gpu", "all", "--steps", "100W,150W", *BENCH)
    assert [step["runs"][0]["gpu_watts"] for step in result["steps"]] == approx([100, 150])


@pytest.mark.parametrize(
    ("key", "steps", "celsius", "code", "said"),
    [
        ("amd", "100W", 60, 2, f"step 100 W: 100 W is outside the range of GPU {RADEON}"),
        ("0", "min", 60, 2, "an index is NVIDIA's"),
        ("41:00.0", "min", 96, 3, f"GPU {RADEON} is at 96 °C, and the limit is 95 °C"),
    ],
)
def test_a_sweep_that_cannot_start_changes_nothing(make, key, steps, celsius, code, said):
    host = make(radeon() | {hwmon(RADEON, "temp1_input"): f"{celsius}000\n"})
    assert said in host.run("sweep", "gpu", key, "--steps", steps, *BENCH, code=code).stderr
    assert host.value(control_path(RADEON)) == "auto" and not host.commands
