import json
import os
import re
import signal
from dataclasses import replace

import pytest
from pytest import approx

from hosttune.data.workstation import workstation
from hosttune.kinds import ALL_KINDS, GPUS
from hosttune.machine.ports import LEDGER_PATH
from hosttune.machine.sysfs import CPUFREQ
from hosttune.passes.apply import apply
from hosttune.passes.pause import SWEEP_PATH
from hosttune.passes.request import DAEMON, Request
from tests.fast.box import PEAK, cli
from tests.fast.machines import machine
from tests.fast.running import Running

CPU = ("sweep", "cpu", "ci", "--steps")
GPU = ("sweep", "gpu", "0", "--steps")
BENCH = ("--", "bench")
SMALL = "version: 1\nlanes:\n  main: {cores: 0-1}\n  ci: {cores: rest, max_frequency: 4GHz}\n"


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Four cores, of which ci has 2 and 3, capped at 4 GHz; and two cards."""
    host = Running(machine(gpu_nodes=(0, 0)), tmp_path, monkeypatch, SMALL)
    host.run("apply")
    return host


def cards(host):
    return [(card.power_limit // 1000, card.persistence) for card in host.gpus.cards]


def settings(result):
    return [step["setting"] for step in result["steps"]]


def assert_restored(host, khz=4_000_000):
    assert [host.cap(cpu) for cpu in (0, 2, 7)] == [5_000_000, khz, khz]
    assert host.files.read(SWEEP_PATH) is None and not host.live_commands
    assert json.loads(host.files.read(LEDGER_PATH))["drifts"] == {}


def test_stress_ng_on_the_reference_workstation(tmp_path, monkeypatch):
    host = Running(workstation(), tmp_path, monkeypatch)
    host.run("apply")
    host.behave = lambda: (1000, 0, "")
    result = host.run(*CPU, "NONE, 4.5 ghz,3500MHz", "--warm-up=2s", "--window=3s")
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert rows[3:6] == [
        "3.5 GHz 3.50 GHz 3.00 s 3.50 GHz 100 W 301 J 760 W 55 °C",
        "4.5 GHz 4.50 GHz 3.00 s 4.50 GHz 137 W 410 J 760 W 62 °C +29% clock for +36% power, +7 °C",
        "none 5.76 GHz 3.00 s 5.76 GHz 212 W 636 J 760 W 77 °C +64% clock for +111% power, +22 °C",
    ]
    knee, edit, target = rows[7:]
    assert target.endswith("{cpu_temperature: 63 C, by_slowing: [{lane: ci, down_to: 3.5 GHz}]}")
    assert knee.startswith("knee: 4.5 GHz") and re.findall(r"\+\d+", knee) == ["+28", "+55", "+15"]
    assert edit.endswith("lanes.ci: max_frequency: 4.5 GHz")
    assert host.commands[0][:3] == ["stress-ng", "--cpu", "24"]
    assert (host.cap(0), host.cap(4)) == (PEAK, 4_500_000)
    # `none` on the only capped lane releases every cap, and the way back is still no surprise.
    causes = {line.rpartition(" ")[2] for line in result.stderr.splitlines() if "->" in line}
    assert causes == {"config)"}


def test_stress_ng_warms_up_for_45_s_and_counts_for_15(host):
    host.behave, started = lambda: (1000, 0, ""), host.time
    host.celsius = lambda: 80 if host.time - started < 40 else 60
    (run,) = host.json(*CPU, "3GHz")["steps"][0]["runs"]
    assert (run["seconds"], run["celsius"]) == (approx(15, abs=0.01), 60)
    assert host.time - started == approx(3 + 45 + 15, abs=0.1)


def test_a_command_is_timed_alone_and_repeats_give_the_spread(host):
    lengths = iter([39, 40, 41, 30, 30, 30])
    host.behave = lambda: (next(lengths), 0, "")
    low, high = host.json(*CPU, "3GHz,4GHz", "--repeat=3", *BENCH)["steps"]
    assert [run["seconds"] for run in low["runs"]] == approx([39, 40, 41])
    assert (low["mean"]["spread"], high["mean"]["spread"]) == approx((0.025, 0), abs=1e-3)
    assert high["gain"]["speed"] == approx(1 / 3, abs=1e-3)
    assert high["runs"][0]["package_joules"] == approx(30 * host.watts())  # past a wrap
    assert_restored(host)


@pytest.mark.parametrize(
    ("pattern", "line"),
    [
        (
            r"Output token throughput \(tok/s\): +([0-9.]+)",
            "Output token throughput (tok/s):         {:<10.2f}\nPeak output: 9\n",
        ),
        (r'"avg_ts": *([0-9.]+)', '{{"n_gen": 128, "avg_ts": {}, "stddev_ts": 1.2}}\n'),
        (r"^(\S+) tok/s$", "1 tok/s\r\x1b[1m{:,.1f}\x1b[0m tok/s\r\n"),
    ],
)
def test_a_metric_gives_tokens_per_joule(host, pattern, line):
    rates = {400: 1900.0, 500: 2280.0, 600: 2300.0}
    host.behave = lambda: (1, 0, line.format(rates[cards(host)[0][0]]))
    result = host.json(*GPU, "400W,default,500 w", "--metric", pattern, *BENCH)
    assert [step["mean"]["per_joule"] for step in result["steps"]] == approx([5, 4.8, 2300 / 570])
    assert (result["knee"]["section"], result["knee"]["line"]) == ("gpus.0", "power_limit: 500 W")


@pytest.mark.parametrize(
    ("gpus", "found"),
    [
        ("", (600, False)),
        ("", (450, True)),
        ("gpus: {0: {persistence: true}}", (450, True)),
        ("gpus: {0: {persistence: false}}", (600, False)),
        ("gpus: {all: {power_limit: 420 W}}", (420, True)),
        ("gpus: {'0000:11:00.0': {power_limit: min}}", (400, True)),
    ],
)
def test_a_card_ends_as_it_was_and_the_other_is_never_touched(host, gpus, found):
    host.config_path.write_text(SMALL + gpus)
    host.gpus.write({0: [("power_limit", found[0] * 1000), ("persistence", found[1])]})
    host.run("apply")
    before, during = cards(host), []
    host.behave = lambda: during.append(cards(host)) or (1, 0, "")
    assert "drift" not in host.run(*GPU, "500W,550W", *BENCH).stderr
    assert during == [[(500, True), before[1]], [(550, True), before[1]]]
    assert cards(host) == before and before[0] == found
    assert host.run("apply").stderr == "" and cards(host) == before


def test_a_cards_clock_is_swept_and_then_reset(host):
    host.gpus.cards[0] = replace(host.gpus.cards[0], lowest_clock=180_000, highest_clock=3_090_000)
    locks = []
    host.behave = lambda: locks.append([c.clock_lock for c in host.gpus.cards]) or (1, 0, "")
    result = host.json(*GPU, "none,2.1GHz,1500MHz", *BENCH)
    assert (result["key"], settings(result)) == ("max_clock", ["1500 MHz", "2100 MHz", "none"])
    assert locks == [[1_500_000, 0], [2_100_000, 0], [0, 0]]
    assert cards(host) == [(600, False)] * 2
    assert "write 180 MHz to 3090 MHz" in host.run(*GPU, "4GHz", *BENCH, code=2).stderr
    host.run(*GPU, "2GHz,400W", *BENCH, code=2)


@pytest.mark.parametrize("steps", ["2GHz,none", "none"])
def test_the_step_none_lifts_a_cap_that_was_found_and_the_end_puts_it_back(
    tmp_path, monkeypatch, steps
):
    host = Running(machine(), tmp_path, monkeypatch, SMALL.replace(", max_frequency: 4GHz", ""))
    host.files.write("/sys/devices/system/cpu/cpufreq/policy2/scaling_max_freq", "3000000")
    caps = []
    host.behave = lambda: caps.append(host.cap(2)) or (1, 0, "")
    host.run(*CPU, steps, *BENCH)
    assert (caps[-1], host.cap(2)) == (5_000_000, 3_000_000)


def test_a_lane_with_no_cap_ends_uncapped_on_a_host_never_applied(tmp_path, monkeypatch):
    host = Running(machine(), tmp_path, monkeypatch, SMALL.replace(", max_frequency: 4GHz", ""))
    assert [s["limit"] for s in host.json(*CPU, "2GHz,3GHz", *BENCH)["steps"]] == [2e6, 3e6]
    assert str(host.units.show(["hosttune-ci.slice"])["hosttune-ci.slice"].cpus) == "2-3,6-7"
    assert_restored(host, 5_000_000)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ((*CPU, "3GHz,9GHz,100MHz"), "step 9 GHz: 9 GHz is above the peak"),
        ((*CPU, "3GHz,9GHz,100MHz"), "step 100 MHz: 100 MHz is below the hardware minimum"),
        ((*CPU, "3.5,4.5GHz"), "has no unit"),
        ((*CPU, "3GHz,3000MHz"), "there twice"),
        ((*CPU, " , "), "there are 0 steps"),
        ((*CPU, "3GHz", "--user", "nobody-at-all"), "no user"),
        ((*CPU, "3GHz", "--metric", "x"), "give a command"),
        ((*CPU, "3GHz", "--metric", "(", *BENCH), "not a regular expression"),
        ((*CPU, "3GHz", "--metric", "(a)(b)", *BENCH), "has 2 groups"),
        ((*CPU, "3GHz", "--window", "5s", *BENCH), "are for stress-ng"),
        ((*CPU, "3GHz", "--max-temperature", "nan"), "degrees Celsius"),
        ((*CPU, "3GHz", "--repeat", "0"), "--repeat"),
        ((*CPU, "3GHz", "-o", "/no/such/folder/a.json"), "cannot be written"),
        ((*CPU, "3GHz", "-o", os.devnull), "not a regular file"),
        ((*CPU, "3GHz", "--plot", "a.doc"), ".png"),
        ((*CPU, "3GHz", "--machine", "box.json"), "--machine"),
        ((*CPU, "3GHz", "--", "absent"), "not a program"),
        (("sweep", "cpu", "cl", "--steps", "3GHz"), "no lane 'cl'"),
        ((*GPU, "400W,700W", *BENCH), "step 700 W: 700 W is outside the range of GPU 0"),
        ((*GPU, "400W"), "Missing argument"),
        (("sweep", "gpu", "5", "--steps", "400W", *BENCH), "no GPU '5'"),
    ],
)
def test_everything_is_validated_before_the_first_write(host, words, said):
    host.missing_programs = {"absent"}
    host.sleep(0)
    before = host.recording()
    result = host.run(*words, code=2)
    assert said in result.stderr and result.stdout == ""
    assert host.recording() == before


def test_a_cap_that_boost_would_pass_is_refused(tmp_path, monkeypatch):
    recording = machine(steps=(2_000_000, 3_000_000, 4_300_000))
    host = Running(recording, tmp_path, monkeypatch, SMALL)
    assert "step 4.5 GHz" in host.run(*CPU, "3GHz,4.5GHz", code=2).stderr
    assert host.json(*CPU, "3.5GHz", *BENCH)["steps"][0]["limit"] == 3_000_000


def test_a_missing_stress_ng_is_named(host):
    host.missing_programs = {"stress-ng"}
    assert "stress-ng is not installed" in host.run(*CPU, "3GHz", code=2).stderr


@pytest.mark.parametrize("words", [("pause", "1h"), ("revert",)])
def test_no_sweep_starts_under_an_operators_pause(host, words):
    host.run(*words)
    assert "hosttune resume" in host.run(*CPU, "3GHz", code=2).stderr


def test_the_pause_covers_its_own_kind_and_dies_with_its_owner(host):
    def meddle():
        host.units.pin("hosttune-main.slice", "cpus", host.topology.online)
        assert "hosttune-main.slice" in host.run("apply").stderr
        assert host.cap(2) == 5_000_000
        assert "running already" in host.run(*GPU, "400W", *BENCH, code=2).stderr
        del host.files.texts[f"/proc/{os.getpid()}/stat"]  # as after SIGKILL
        assert "uncapped -> 4 GHz (lane ci, config)" in host.run("apply").stderr
        return 1, 0, ""

    host.behave = meddle
    host.run(*CPU, "none", *BENCH)


def test_the_daemon_leaves_a_card_alone_and_restores_it_once_the_sweep_is_dead(host):
    def daemon_pass(kinds):
        apply(host, Request(str(host.config_path), kinds, runner=DAEMON), lambda *_: None)
        return cards(host)[0]

    def meddle():
        assert daemon_pass(ALL_KINDS) == (450, True)
        del host.files.texts[f"/proc/{os.getpid()}/stat"]
        assert daemon_pass(ALL_KINDS - {GPUS}) == (600, False)  # though GPUs were not due
        return 1, 0, ""

    host.behave = meddle
    host.run(*GPU, "450W", *BENCH)


def test_a_killed_sweep_leaves_a_card_to_go_back_to_the_limit_that_it_had(host):
    def die():
        del host.files.texts[f"/proc/{os.getpid()}/stat"]
        apply(host, Request(str(host.config_path)), lambda *_: None)
        seen.append(cards(host)[0])
        return 1, 0, ""

    host.gpus.write({0: [("power_limit", 450_000), ("persistence", True)]})
    seen, host.behave = [], die
    host.run(*GPU, "500W", *BENCH)
    assert seen == [(450, True)]


def set_temperature(host, celsius):
    host.celsius = lambda: celsius


MISHAPS = {
    "a failing command": (lambda host: (1, 7, ""), 3, "bench exited with status 7"),
    "a killed command": (lambda host: (1, -9, ""), 3, "killed by signal 9"),
    "no metric": (lambda host: (1, 0, "nothing"), 3, "matches nothing"),
    "a decimal comma": (lambda host: (1, 0, "rate 1,500"), 3, "ambiguous"),
    "Ctrl-C": (lambda host: signal.raise_signal(signal.SIGINT), 130, "SIGINT"),
    "SIGTERM": (lambda host: signal.raise_signal(signal.SIGTERM), 143, "SIGTERM"),
    "heat": (lambda host: set_temperature(host, 95), 3, "the limit is 95 °C"),
    "a broken config": (lambda host: host.config_path.unlink(), 3, "config was changed"),
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_the_config_comes_back_and_finished_steps_stay(host, tmp_path, mishap):
    happen, code, said = MISHAPS[mishap]
    path, on_disk = tmp_path / "saved.json", []

    def behave():
        if host.cap(2) == 2_000_000:
            return 1, 0, "rate 5"
        on_disk.append(json.loads(path.read_text()))
        return happen(host) or (1000, 0, "")

    host.behave = behave
    words = (*CPU, "2GHz,3GHz,none", "--metric", r"rate (\S+)", "-o", path, *BENCH)
    result = host.run(*words, code=code)
    saved = json.loads(path.read_text())
    assert settings(saved) == settings(on_disk[0]) == ["2 GHz"] and len(on_disk) == 1
    assert on_disk[0]["stopped"] and said in saved["stopped"] and said in result.stderr
    assert "2 GHz" in result.stdout and host.time < 20
    assert_restored(host)


def test_a_crash_restores_too(host):
    host.behave = lambda: 1 / 0
    host.sleep(0)
    assert cli(*CPU, "2GHz", "-c", host.config_path).exit_code == 3
    assert_restored(host)


@pytest.mark.parametrize(
    ("words", "khz", "said"),
    [(("revert",), 5_000_000, "revert` was run"), (("pause", "1h"), 4_000_000, "pause` was run")],
)
def test_the_operator_outranks_a_running_sweep(host, words, khz, said):
    host.behave = lambda: host.run(*words) and (1000, 0, "")
    assert said in host.run(*CPU, "2GHz,3GHz", *BENCH, code=3).stderr
    assert host.cap(2) == khz
    assert "paused" in host.run("apply").stderr
    host.run("resume")
    host.run("apply")
    assert_restored(host)


@pytest.mark.parametrize(
    ("critical", "words", "limit"),
    [(100, (), 95), (None, (), 90), (100, ("--max-temperature", "70 °C"), 70)],
)
def test_the_temperature_limit(host, critical, words, limit):
    host.critical = critical
    set_temperature(host, limit - 1)
    host.run(*CPU, "3GHz", *words, *BENCH)
    set_temperature(host, limit)
    result = host.run(*CPU, "3GHz", *words, *BENCH, code=3)
    assert f"the limit is {limit} °C" in result.stderr and "->" not in result.stderr


def test_a_hot_card_stops_only_its_own_sweep(host):
    host.cards[0].celsius, host.cards[0].critical = 83, 88
    assert "GPU 0 is at 83 °C" in host.run(*GPU, "400W", *BENCH, code=3).stderr
    host.run("sweep", "gpu", "1", "--steps", "400W", *BENCH)


def test_without_sensors_it_warns_once_and_runs(host, tmp_path):
    host.has_energy = host.celsius = False
    host.files.texts = {p: text for p, text in host.files.texts.items() if "energy_uj" not in p}
    host.behave = lambda: (8e6 / host.cap(2), 0, "")
    result = host.run(*CPU, "2GHz,4GHz", "--plot", tmp_path / "a.svg", *BENCH)
    assert result.stderr.count("no temperature sensor") == 1 and "not plotted" in result.stderr
    assert "n/a n/a 1140 W n/a +100% speed" in " ".join(result.stdout.split())
    assert "no knee: power is missing" in result.stdout


@pytest.mark.parametrize(("stuck_at", "code", "said"), [(4, 3, "not be set"), (1, 0, "held down")])
def test_each_step_is_read_back(host, monkeypatch, stuck_at, code, said):
    write, path = host.files.write, f"{CPUFREQ}/policy3/scaling_max_freq"
    monkeypatch.setattr(
        host.files, "write", lambda p, text: write(p, f"{stuck_at}000000" if p == path else text)
    )
    monkeypatch.setattr("hosttune.engine.read_back.POLL_SECONDS", 1)
    assert said in host.run(*CPU, "3GHz", *BENCH, code=code).stderr
    assert len(host.commands) == (code == 0)
