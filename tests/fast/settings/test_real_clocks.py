"""What `measure` and `sweep` say where the hardware, and not the cap, sets the clock."""

import pytest

from hosttune.machine.cpufreq import MAX_PERF_PCT
from hosttune.machine.instruments import Temperature
from hosttune.machine.sysfs import CPUFREQ
from tests.fast.machines import machine
from tests.fast.running import Running

CONFIG = "version: 1\nlanes: {a: {cores: 0-1}, ci: {cores: rest, max_frequency: 3 GHz}}\n"
SWEEP = ("sweep", "cpu", "ci", "--steps", "3GHz,4GHz,none", "--warm-up=0", "--window=1s")


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = Running(machine(), tmp_path, monkeypatch, CONFIG)
    host.run("apply")
    return host


def use_sensor(host, monkeypatch, chip, celsius):
    monkeypatch.setattr(host, "temperatures", lambda: [Temperature(f"{chip} Tctl", celsius())])


def test_zen_runs_on_at_95_degrees_and_the_step_is_marked(host, monkeypatch, tmp_path):
    use_sensor(host, monkeypatch, "k10temp", lambda: 95 if host.cap(2) > 4_000_000 else 70)
    saved = tmp_path / "sweep.json"
    steps = host.json(*SWEEP, "-o", saved)["steps"]
    assert [step["limited_by_heat"] for step in steps] == [False, False, True]
    compared = host.run("sweep", "compare", saved, config=False).stdout
    assert "step none counts as limited by heat: the CPU reached 95 °C" in compared


@pytest.mark.parametrize(
    ("chip", "celsius", "words", "limit"),
    [
        ("k10temp", 101, (), 100),
        ("k10temp", 95, ("--max-temperature=92",), 92),
        ("cpu", 95, (), 90),
    ],
)
def test_heat_still_stops_a_sweep(host, monkeypatch, chip, celsius, words, limit):
    use_sensor(host, monkeypatch, chip, lambda: celsius)
    assert f"the limit is {limit} °C" in host.run(*SWEEP, *words, code=3).stderr


def test_a_clock_above_the_cap_is_said(host):
    assert (
        "above its cap"
        not in host.run("measure", "--duration=10s").stdout + host.run(*SWEEP).stdout
    )
    for cpu in range(8):
        host.files.put(f"{CPUFREQ}/policy{cpu}/cpuinfo_avg_freq", "4100000")
    notes = host.json("measure", "--duration=10s")["notes"]
    assert any(note.startswith("lane ci ran at 4.1 GHz, above its cap of 3 GHz") for note in notes)
    result = host.run(*SWEEP)
    for text in (result.stdout, result.stderr):
        assert text.count("above its cap") == 1 and "step 3 GHz ran at 4.1 GHz" in text


def test_a_sweep_warns_of_max_perf_pct(host):
    host.files.put(MAX_PERF_PCT, "50")
    for cpu in range(8):
        host.files.put(f"{CPUFREQ}/policy{cpu}/scaling_driver", "intel_pstate")
    assert "warning: intel_pstate/max_perf_pct is 50" in host.run(*SWEEP).stderr
