"""Every file that 0.1.0 stores opens whole, and means what it meant.

0.1.0 wrote the samples on one recorded machine. It found a cap of 4 GHz on CPU 3, the container
`job` on CPUs 2-3, and the card at 550 W. It left `quiet` on by hand, `office` off by hand, and
`hot` on at 80 °C, between its two temperatures.
"""

import json
import shutil
import tempfile

import pytest

from hosttune.ledger import Ledger
from hosttune.machine.recorded import RecordedClock
from tests.fast.box import FAST, cli
from tests.fast.journal import Journal
from tests.fast.resctrl_hosts import CacheBox

SAMPLES = FAST / "formats" / "0.1.0"
RUN, STATE = "/run/hosttune", "/var/lib/hosttune"
STORED_AT = 1798800100
CAPS = {5_000_000: "0", 3_000_000: "1-3"}
TENANTS = ("web", "sglang", "api.service", "job", "stranger", "cron.service")
VM = "/machine.slice/machine-qemu\\x2d700\\x2dvm.scope"


def sample(name):
    return (SAMPLES / name).read_text()


@pytest.fixture
def clock(monkeypatch):
    """Sets the seconds since the samples were stored."""

    def set_to(seconds):
        monkeypatch.setattr(RecordedClock, "now", lambda self: STORED_AT + seconds + self.skipped)
        monkeypatch.setattr(RecordedClock, "monotonic", lambda self: 5010 + seconds + self.skipped)

    set_to(0)
    return set_to


@pytest.fixture
def box(tmp_path, clock):
    box = CacheBox(tmp_path, SAMPLES / "recording.json", sample("hosttune.yaml"))
    box.put({f"{STATE}/{name}": sample(name) for name in ("ledger.json", "hosttune.prom")})
    box.put({f"{RUN}/{name}": sample(name) for name in ("profiles.json", "usage.json")})
    return box


@pytest.fixture
def journal(monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        journal = Journal(folder)
        monkeypatch.setattr("hosttune.cli.history.Journalctl", journal.journalctl)
        monkeypatch.setattr("hosttune.cli.history.LiveConfigs", journal.configs)
        with journal.socket:
            yield journal


def holds(later, earlier):
    """A later release may add fields."""
    if isinstance(earlier, dict):
        return all(key in later and holds(later[key], value) for key, value in earlier.items())
    if isinstance(earlier, list):
        return len(later) == len(earlier) and all(map(holds, later, earlier))
    return later == earlier


def lift_a_cap(box):
    box.set_policies("2", "scaling_max_freq", 5_000_000)


def test_the_ledger_opens_whole():
    ledger = Ledger.parse(sample("ledger.json").encode())
    assert ledger.damage == []
    stored, now = json.loads(sample("ledger.json")), json.loads(ledger.dump())
    del stored["entries"]["shield/cpu_quota/largest"]
    for name, digest in (("max_cache", "a37478c8"), ("max_bandwidth", "190a051f")):
        stored["entries"][f"cache/{name}/hosttune-ci"] |= {"wanted": digest, "settled": digest}
    for entry in (
        e for key, e in stored["entries"].items() if "irq_affinity" in key and "noted" in e
    ):
        entry["held"] = entry.pop("noted")
    stored["lanes"] = {
        "ci": {"cores": 3, "cpus": "1-3", "keys": ["max_frequency", "memory_max"]},
        "protected": {"cores": 1, "cpus": "0", "keys": ["exclusive"]},
    }
    assert holds(now, stored)
    assert now["figures"] == {
        "frequency": {"lane_max_frequency_hertz": {"ci": 3e9}},
        "memory": {"lane_memory_max_bytes": {"ci": 2 << 30}},
        "shield": {"lane_exclusive": {"protected": 1}},
    }


@pytest.mark.parametrize(
    ("key", "stored", "now"),
    [
        (
            "frequency/max_frequency/policy0",
            {"identity": "no_turbo", "noted": True},
            {"warned": "no_turbo", "held": True},
        ),
        ("frequency/governor/policy0", {"identity": "intel_pstate", "noted": True}, None),
        ("gpus/power_limit/GPU-0", {"identity": "sweep"}, {"is_trial": True}),
        (
            "shield/banned_cpus/irqbalance",
            {"identity": "812 1798800000"},
            {"identity": "812", "written_at": 1798800000},
        ),
        (
            "shield/irq_affinity/9",
            {"identity": "APIC 9", "noted": True},
            {"identity": "APIC 9", "held": True},
        ),
        ("containers/cpus/web", {"identity": "5e8c", "noted": True}, None),
    ],
)
def test_each_meaning_of_an_old_field_gets_its_own(key, stored, now):
    once = Ledger.parse(json.dumps({"version": 1, "entries": {key: stored}}).encode()).dump()
    assert json.loads(once)["entries"] == {key: now or stored}
    assert Ledger.parse(once).dump() == once


def test_the_first_pass_after_the_upgrade_makes_room_for_starts_and_widens_the_ceiling(box):
    changes = [(change["target"], change["new"]) for change in box.json("apply")["changes"]]
    assert changes == [
        ("hosttune-ci.slice", "2 GiB"),
        ("machine.slice", "0-3"),
        ("docker.service", "0-3"),
        ("job", "2 GiB"),
        ("builder", "2 GiB"),
    ]
    assert box.apply() == []
    assert (box.policies(), box.gpus()) == (CAPS, [(450, True)])
    assert [*map(box.runs_on, TENANTS)] == ["0", "0", "0", "1-3", "1-3", "1-3"]
    box.run("check")


def test_the_ledger_alone_releases_every_kind(box):
    box.config_path.unlink()
    box.run("revert")
    assert {box.runs_on(name) for name in (*TENANTS, VM) if name != "job"} == {"0-3"}
    assert box.policies("scaling_governor") == {"powersave": "0-3"}
    assert box.policies("energy_performance_preference") == {"balance_performance": "0-3"}
    assert box.policies("scaling_min_freq") == {600_000: "0-3"}
    assert (box.groups(), box.unit("hosttune-ci.slice").memory_max) == ({}, 0)
    files = box.recording().files
    paths = ("/proc/irq/24/smp_affinity_list", "/proc/irq/25/smp_affinity_list", "/proc/10/status")
    assert [files[path].split()[-1] for path in paths] == ["0-3", "0-1", "0-3"]
    assert int(files["/sys/devices/virtual/workqueue/cpumask"], 16) == 0xF


def test_heat_and_the_switches_by_hand_go_on(box, clock):
    clock(600)
    box.apply()
    assert (box.policies(), box.gpus()) == (CAPS, [(450, True)])
    box.put({"/sys/class/hwmon/hwmon0/temp1_input": 50_000})
    box.apply()
    assert (box.policies()[3_500_000], box.gpus()) == ("1-3", [(450, True)])
    clock(2 * 3600)
    box.apply()
    assert (box.policies()[4_500_000], box.gpus()) == ("1-3", [(500, True)])


@pytest.mark.parametrize(("name", "folder"), [("pause.json", RUN), ("pause-spare.json", STATE)])
def test_a_pause_holds_until_its_end(box, clock, name, folder):
    box.put({f"{folder}/pause.json": sample(name)})
    box.update("job", "0-3")
    box.apply()
    assert box.runs_on("job") == "0-3"
    clock(1801)
    box.apply()
    assert box.runs_on("job") == "1-3"


def test_a_pause_releases_the_kind_that_it_names(box):
    box.put({f"{RUN}/pause.json": sample("pause-release.json")})
    box.apply()
    assert (box.policies(), box.gpus()) == (CAPS, [(600, False)])


def test_a_revert_holds(box):
    box.put({f"{RUN}/pause.json": sample("pause-revert.json")})
    assert "reverted" in box.apply()[-1]
    assert (box.runs_on("web"), box.groups()) == ("0-3", {})


def test_a_sweep_keeps_its_kind_while_its_process_lives(box):
    process = f"900 (hosttune) S 2 0 0 0 -1 0 {'0 ' * 12}4321 0"
    box.put({f"{RUN}/sweep.json": sample("pause-sweep.json"), "/proc/900/stat": process})
    box.set_policies("1-3", "scaling_max_freq", 2_000_000)
    box.apply()
    assert box.policies()[2_000_000] == "1-3"
    box.put({"/proc/900/stat": None})
    box.apply()
    assert box.policies() == CAPS


def test_the_writer_that_the_daemon_saw_is_named(box):
    box.put({f"{RUN}/writers.json": sample("writers.json")})
    lift_a_cap(box)
    (healed,) = (line for line in box.apply() if "drift" in line)
    assert healed.endswith("drift), undone by tuned (pid 812, tuned.service)")


def test_the_metrics_keep_their_series_with_the_usage_and_the_counts(box):
    def series(text):
        return dict(line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")

    box.apply()
    before = series(sample("hosttune.prom"))
    before['hosttune_last_pass_timestamp_seconds{runner="apply"}'] = "1.7988001e+09"
    assert before["hosttune_package_power_watts"] == "120.5"
    assert series(box.recording().files[f"{STATE}/hosttune.prom"]).items() >= before.items()


def test_the_journal_gives_the_history_that_it_gave(journal):
    journal.entries += json.loads(sample("journal.json"))
    history = json.loads(cli("history", "--since", "@0", "--format", "json").stdout)
    assert holds(history, json.loads(sample("history.json")))


def test_the_kept_configs_keep_their_order_and_their_times(journal):
    shutil.copytree(SAMPLES / "configs", f"{journal.root}{STATE}/configs")
    kept = json.loads(cli("history", "--configs", "--format", "json").stdout)["configs"]
    assert [(each["name"], each["time"]) for each in kept] == [
        ("current", 1798800020),
        ("previous", 1798800010),
    ]
    assert cli("history", "--config", "current").stdout == sample("hosttune.yaml")
    assert "max_frequency: 4.8 GHz" in cli("history", "--config", "a84362bf").stdout
