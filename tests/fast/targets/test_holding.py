"""The whole daemon against a plant, in simulated time."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest
from prometheus_client.parser import text_string_to_metric_families

from hosttune.machine.ports import LEDGER_PATH, STATE_FOLDER, TARGETS_PATH
from hosttune.machine.sysfs import CPUFREQ
from hosttune.passes.metrics import METRICS_PATH
from tests.fast import machines
from tests.fast.box import PEAK
from tests.fast.heated import LANES, PROD, SENSOR, ZONE, Heated
from tests.plant import ALL_CORE, FLOOR, Plant

CI, CARDS = "{lane: ci, down_to: 3 GHz}", "{gpus: all, down_to: min}"


def keep_below(targets="cpu_temperature: 65 C", *entries, more=""):
    return f"keep_below: {{{targets}, by_slowing: [{', '.join(entries or [CI])}]}}\n{more}"


@pytest.fixture
def start(tmp_path):
    return lambda *config, **more: Heated(
        tmp_path, *config or [keep_below()], **more
    ).start_daemon()


@pytest.fixture
def held(start):
    """A build has run for two minutes, and is slowed."""
    host = start(keep_below(more=PROFILES))
    host.load = 1
    host.wait(120)
    assert FLOOR < host.cap() < ALL_CORE
    host.log.clear()
    return host


PROFILES = """
metrics: true
profiles:
  office: {keep_below: {cpu_temperature: 55 C}}
  free: {keep_below: {cpu_temperature: none}}
  sprint: {lanes: {ci: {max_frequency: none}}}
"""


def test_it_holds_a_temperature_and_says_only_when_it_begins_and_ends(start):
    host = start()
    host.load = 1
    caps = host.wait(300, host.cap)
    assert next(cap for cap in caps if cap != PEAK) < ALL_CORE
    assert 62 < host.celsius() < 65.5 and {*map(host.cap, PROD)} == {PEAK}
    assert host.run("check").output == host.run("apply").output == ""

    host.cooler.plant = replace(host.plant, gain=0.5)
    host.wait(240)
    assert host.cap() == PEAK and not json.loads(host.files.read(LEDGER_PATH))["drifts"]
    begins, ends = host.log
    assert begins.startswith("slowing begins: lane ci, to keep cpu_temperature below 65 °C; it is")
    assert ends == "slowing ends: cpu_temperature needs no slowing to stay below 65 °C"


def test_a_step_writes_nothing_to_the_disk(start):
    host = start(keep_below(more="metrics: true\n"))
    host.load = 1

    def on_disk():
        return {path: text for path, text in host.files.texts.items() if STATE_FOLDER in path}

    before = on_disk()
    assert len({*host.wait(29, host.cap)}) > 3
    assert on_disk() == before


def test_it_does_not_climb_while_the_lane_is_idle(held):
    cap, held.load = held.cap(), 0
    held.wait(300)
    assert held.cap() == cap
    held.load = 1
    assert max(held.wait(120, held.celsius)) < 67


def test_it_never_passes_the_lanes_own_cap_or_down_to(start):
    host = start(lanes=LANES.replace("rest", "rest, max_frequency: 4.2 GHz"), plant=Plant(gain=4))
    host.load = 1
    assert min(host.wait(200, host.cap)) == host.cap() == FLOOR
    assert "is out of reach: it is" in host.run("check", code=3).stderr
    assert ["out of reach" in line for line in host.log] == [False, True]

    host.cooler.plant = Plant(gain=0.5)
    assert max(host.wait(200, host.cap)) == host.cap() == 4_200_000
    host.run("check")


def test_an_idle_lane_is_not_slowed_for_the_heat_of_another(start):
    host = start()
    host.hot_spot = 80
    assert {*host.wait(50, host.cap)} == {PEAK}
    host.run("check")
    assert {*host.wait(30, host.cap)} == {PEAK}
    assert "65 °C for cpu_temperature is out of reach" in host.run("check", code=3).stderr
    assert len(host.log) == 1


def test_a_blameless_lane_gets_its_speed_back(held):
    cap, held.hot_spot = held.cap(), 80
    assert min(held.wait(240, held.cap)) == FLOOR
    assert min(held.wait(300, held.cap)) >= cap - 50_000
    held.run("check", code=3)

    held.hot_spot = 0
    assert max(held.wait(60, held.celsius)[20:]) < 66
    held.run("check")
    assert len(held.log) == 1


def test_a_hot_spot_that_comes_and_goes_is_tried_only_once(held):
    cap, caps = held.cap(), []
    for hot_spot in (75, 0) * 8:
        held.hot_spot = hot_spot
        caps += held.wait(45, held.cap)
    assert min(caps[270:]) > cap * 0.95


@pytest.mark.parametrize("hot_spot", [67, 75])
def test_a_lane_runs_as_fast_as_the_hot_spot_hides(start, hot_spot):
    host = start()
    host.load, host.hot_spot = 1, hot_spot
    seen = host.wait(900, lambda: (host.cap(), host.celsius()))[300:]
    assert all(cap > 4_300_000 and celsius < hot_spot + 3 for cap, celsius in seen)


def test_a_budget_that_every_burst_exceeds_is_out_of_reach_and_said_once(start):
    host = start(keep_below("power: 700 W", CI, CARDS))
    for demand, seconds in [(0, 10), (580, 50)] * 2 + [(0, 40), (580, 50)] * 2:
        for card in host.cards:
            card.demand = demand
        host.wait(seconds)
    host.run("check", code=3)
    assert sum("out of reach" in line for line in host.log) == 1


def test_in_a_pause_it_climbs_no_higher_than_the_host_does(held):
    cap = held.cap()
    held.run("pause", "1h")
    held.cooler.plant = Plant(gain=0.5)
    held.wait(120)
    slowed = json.loads(held.run("status", "--format=json").stdout)["slowed"]
    assert slowed[0]["cap_khz"] == held.cap() == cap
    held.run("resume")
    assert held.wait(120, held.cap)[-1] == PEAK


def test_a_lane_keeps_its_floor_while_the_cpu_may_be_at_its_own_limit(held):
    held.hot_spot = 95
    assert {*held.wait(300, held.cap)[60:]} == {FLOOR}


def test_a_budget_uses_up_the_first_entry_first_and_gives_it_back_last(start):
    host = start(keep_below("power: 1000 W", CI, CARDS))
    host.load = 1
    for card in host.cards:
        card.demand = 580
    seen = host.wait(60, lambda: (host.cap(), *host.limits(), host.power()))
    assert max(watts for *_, watts in seen[10:]) < 1010 and seen[-1][-1] > 960

    host.config(keep_below("power: 1500 W", CI, CARDS))
    seen += host.wait(400, lambda: (host.cap(), *host.limits(), 0))
    assert all(cap == FLOOR for cap, limit, _, _ in seen if limit < 600)
    assert all(first == second for _, first, second, _ in seen)
    assert seen[-1] == (PEAK, 600, 600, 0)
    assert not any(card.persistence for card in host.gpus.cards)
    assert [line.partition(":")[0] for line in host.log] == ["slowing begins", "slowing ends"]


def test_idle_cards_that_were_slowed_do_not_hold_the_lane_down(start):
    host = start(keep_below("power: 1000 W", CI, CARDS))
    host.load = 1
    for demand, seconds in ((580, 30), (0, 200)):
        for card in host.cards:
            card.demand = demand
        host.wait(seconds)
    assert host.cap() == PEAK and max(host.limits()) < 500


@pytest.mark.parametrize(
    ("targets", "entries", "lane_is_slowed", "cards_slowed"),
    [
        ("cpu_power: 120 W", [CARDS, CI], True, [False, False]),
        ("gpu_temperature: 70 C", [CI, CARDS], False, [True, True]),
        ("gpu_temperature: 70 C", ["{gpus: 0, down_to: min}"], False, [False, False]),
        (
            "gpu_temperature: 70 C",
            ["{gpus: 0, down_to: min}", "{gpus: [1], down_to: 450 W}"],
            False,
            [False, True],
        ),
    ],
)
def test_an_entry_is_used_only_for_what_it_can_lower(
    start, targets, entries, lane_is_slowed, cards_slowed
):
    host = start(keep_below(targets, *entries))
    host.load, host.cards[0].demand, host.cards[1].demand = 1, 300, 580
    host.wait(200)
    assert (host.cap() < PEAK) == lane_is_slowed
    assert [limit < 600 for limit in host.limits()] == cards_slowed
    host.run("check", code=0 if lane_is_slowed or any(cards_slowed) else 3)


def test_a_clock_takes_cards_below_their_lowest_power_limit(start):
    host = start(keep_below("power: 700 W", CARDS, "{gpus: all, down_to: 1500 MHz}"))
    for card in host.cards:
        card.demand = 580
    host.wait(90)
    assert host.limits() == [400, 400] and 660 < host.power() < 707
    assert 1_500_000 < host.gpus.cards[0].clock_lock == host.gpus.cards[1].clock_lock < 2_700_000
    assert len(host.log) == 1


def test_a_table_gets_only_steps_that_bind_and_none_below_down_to(start):
    steps = (2_200_000, 2_800_000, 3_400_000, 4_300_000, 4_900_000)
    recording = machines.machine(16, steps=steps, peak=PEAK)
    recording.files.update({SENSOR: "40000", SENSOR.replace("temp1_input", "name"): "k10temp"})
    host = start(recording=recording, plant=Plant(gain=2))
    host.load = 1
    assert {*host.wait(100, host.cap)} - {PEAK, 4_900_000} == {4_300_000, 3_400_000}
    assert not any("bind" in line for line in host.log)


def test_lanes_that_share_a_clock_share_their_cap(start):
    recording = machines.machine(16, span=8, peak=PEAK)
    recording.files.update({SENSOR: "40000", SENSOR.replace("temp1_input", "name"): "k10temp"})
    entries = CI, "{lane: prod, down_to: 3.5 GHz}"
    config = keep_below("cpu_temperature: 40 C", *entries)
    host = start(config, recording=recording)
    host.load = 1
    assert all(one == other for one, other in host.wait(60, lambda: (host.cap(0), host.cap(15))))
    assert host.cap(0) == 3_500_000


# What must leave safe caps.


def test_without_the_daemon_its_caps_stay_and_check_fails(held):
    cap = held.cap()
    held.stop_daemon()
    assert held.run("apply").output == "" and held.cap() == cap
    assert "no daemon is running, so cpu_temperature is not" in held.run("check", code=3).stderr

    held.files.write(f"{CPUFREQ}/policy4/scaling_max_freq", str(PEAK))
    assert "drift" in held.run("apply").stderr and held.cap() == cap
    held.start_daemon()
    assert max(held.wait(60, held.cap)) <= cap and held.log == []
    held.run("check")


def test_a_daemon_that_hangs_fails_check(held):
    held.sleep(130)
    assert "stopped reading the sensors" in held.run("check", code=3).stderr


def test_a_step_that_is_not_written_yet_is_no_drift(held):
    held.hot_spot = 90
    for _ in range(3):
        held.sleep(2)
        due = held.daemon.keeper.look()
    assert due.is_step and held.run("check").output == ""
    cap = held.cap()
    assert held.run("apply").output == "" and held.cap() < cap


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda host: host.run("pause", "1h"),
        lambda host: host.run("profile", "on", "sprint"),
        lambda host: host.config(keep_below("cpu_temprature: 90 C")),
    ],
    ids=["pause", "profile", "typo"],
)
def test_nothing_but_a_release_outranks_it(held, meanwhile):
    meanwhile(held)
    cap, held.cooler.plant = held.cap(), Plant(gain=1.3)
    assert max(held.wait(120, held.cap)) <= cap
    assert held.celsius() < 65.5
    assert not any("max_frequency" in line for line in held.log)


@pytest.mark.parametrize("words", [["revert"], ["pause", "1h", "--release", "frequency"]])
def test_a_release_ends_it_until_a_resume(held, words):
    held.run(*words)
    assert {*held.wait(70, held.cap)} == {PEAK}
    assert held.log == ["slowing ends: cpu_temperature is no longer held"]
    held.run("resume")
    held.wait(20)
    assert held.cap() < ALL_CORE


def test_a_profile_changes_a_target_or_lifts_it_at_once(held):
    held.run("profile", "on", "office")
    held.wait(28)
    assert held.celsius() < 59
    assert "-> uncapped (lane ci, profile)" in held.run("profile", "on", "free").stderr
    assert {*held.wait(40, held.cap)} == {PEAK}
    held.run("check")


def test_taking_it_out_lifts_the_cap(held):
    held.config("")
    held.wait(31)
    assert held.cap() == PEAK and held.files.read(TARGETS_PATH) is None


def test_nothing_is_raised_while_a_sensor_is_gone(held):
    cap, held.has_sensor, held.cooler.plant = held.cap(), False, Plant(gain=0.5)
    assert {*held.wait(100, held.cap)} == {cap}
    assert "cannot be read, so no cap is raised" in held.run("check", code=3).stderr
    assert len(held.log) == 1
    held.has_sensor = True
    assert held.wait(30, held.cap)[-1] > cap


def test_a_hung_card_raises_nothing_and_the_rest_is_still_slowed(start):
    host = start(keep_below("power: 700 W", CI))
    host.load, host.cards[0].demand, host.cards[1].demand = 1, 280, 280
    cap = host.wait(30, host.cap)[-1]
    host.cards[1].error = "it hangs"
    assert {*host.wait(60, host.cap)} == {cap}
    assert "GPU 1: it hangs" in host.run("check", code=3).stderr
    host.cards[0].demand = 700
    assert host.wait(60, host.cap)[-1] < cap


@pytest.mark.parametrize("event", ["wrap", "suspend"])
def test_an_energy_counter_that_jumps_moves_no_cap(start, event):
    host = start(keep_below("cpu_power: 150 W"))
    host.load = 1
    cap = host.wait(120, host.cap)[-1]
    if event == "suspend":
        host.suspend(3600)
    else:
        host.joules = int(host.files.read(f"{ZONE}/max_energy_range_uj")) / 1e6 - 10
        host.sleep(0)
        host.daemon.keeper.after_writing()
    assert all(abs(now - cap) <= 25_000 for now in host.wait(20, host.cap))


def test_an_outside_write_is_still_drift(held):
    held.files.write(f"{CPUFREQ}/policy5/scaling_max_freq", str(PEAK))
    assert "(lane ci, drift)" in held.run("check", code=1).stdout


# What people see.


def test_status_and_the_metrics_show_the_reading_the_target_and_the_cap(held):
    held.periodic_pass()
    page = " ".join(held.run("status").stdout.split())
    assert "cpu_temperature [################|....] 6" in page and "°C, target 65 °C" in page
    assert f"lane ci to at most {held.cap() / 1e6:g} GHz; it may go down to 3 GHz" in page
    fields = json.loads(held.run("status", "--format=json").stdout)
    assert fields["targets"][0]["reading"] == pytest.approx(held.celsius(), abs=1.5)
    assert fields["slowed"][0]["cap_khz"] == held.cap()

    def metrics():
        families = text_string_to_metric_families(held.files.read(METRICS_PATH))
        samples = (each for family in families for each in family.samples)
        return {each.name[16:]: each.value for each in samples if "_target_" in each.name}

    assert metrics() == {
        "celsius": 65,
        "reading_celsius": pytest.approx(held.celsius(), abs=1.5),
        "cap_hertz": held.cap() * 1000,
        "out_of_reach": 0,
        "watched": 1,
    }
    held.stop_daemon()
    held.run("apply")
    assert metrics()["watched"] == 0 and "reading_celsius" not in metrics()
    assert "not held no daemon is running" in " ".join(held.run("status").stdout.split())


@pytest.mark.parametrize("name", ["gpus", "ci"])
def test_busy_comes_after_a_few_seconds_and_goes_after_a_minute_of_rest(start, name):
    lanes = "lanes: {ci: {max_frequency: 4 GHz}}"
    host = start(f"profiles:\n  serving: {{when: {{busy: {name}}}, {lanes}}}\n")

    def work(seconds, is_working):
        host.cards[1].demand, host.load = (300, 0) if name == "gpus" else (0, 0.1)
        host.cards[1].demand, host.load = host.cards[1].demand * is_working, host.load * is_working
        return host.wait(seconds, host.cap)

    assert {*work(2, True), *work(10, False)} == {PEAK}
    assert [cap for _ in range(3) for cap in work(3, True) + work(1, False)][-1] == 4_000_000
    assert {*work(50, False), *work(2, True), *work(55, False)} == {4_000_000}
    assert host.run("apply").output == "" and "is busy" in host.run("profile").stdout
    assert work(10, False)[-1] == PEAK
    assert sum("(lane ci, profile)" in line for line in host.log) == 2
    host.stop_daemon()
    assert "profile serving does not switch" in host.run("check", code=3).stderr


def test_a_coarse_driver_does_not_hunt(start):
    host = start(plant=Plant(slow_lag=20, gain=1.5, driver_step=100_000))
    host.load = 1
    clocks = host.wait(900, lambda: host.plant.reached(host.cap()))[300:]
    assert sum(one != other for one, other in pairwise(clocks)) <= 2
