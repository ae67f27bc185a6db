from prometheus_client.parser import text_string_to_metric_families

from hosttune.passes.metrics import METRICS_PATH
from tests.fast.box import ROOT
from tests.fast.running_daemon import RunningDaemon


def figures(box):
    families = text_string_to_metric_families(box.recording().files[METRICS_PATH])
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_metrics_follow_passes_drift_pauses_and_refusals(box):
    box.edit("version: 1", "version: 1\nmetrics: true")
    box.apply()
    first = figures(box)
    assert first["hosttune_lane_cpus", "ci"] == 24
    assert first["hosttune_lane_cores", "protected"] == 4
    assert first["hosttune_lane_max_frequency_hertz", "ci"] == 4.5e9
    assert first["hosttune_drift_total", "containers", "ci"] == 0
    assert first["hosttune_last_pass_exit_code", "apply"] == first["hosttune_paused",] == 0

    for _ in range(5):
        box.update("forgejo-runner", "0-1")
        box.apply()
    later, stamp = figures(box), ("hosttune_last_pass_timestamp_seconds", "apply")
    assert later["hosttune_drift_total", "containers", "ci"] == 5
    assert later["hosttune_fights", "containers", "ci"] == 1
    assert later[stamp] > first[stamp]

    for words, paused in ((["pause", "5m"], 1), (["resume"], 0)):
        box.run(*words)
        assert figures(box)["hosttune_paused",] == paused

    box.edit("  all:", "  9:")
    box.apply(code=3)
    assert figures(box)["hosttune_last_pass_exit_code", "apply"] == 3
    box.edit("400 W", "400")
    box.apply(code=2)
    assert figures(box)["hosttune_last_pass_exit_code", "apply"] == 2

    manual = (ROOT / "docs/metrics.md").read_text()
    assert all(f"`{name}`" in manual for name, *_ in later)


def test_the_daemon_does_not_hide_the_timers_refusal(box):
    box.edit("version: 1", "version: 1\nmetrics: true")
    box.apply()
    box.edit("400 W", "400")
    settings = box.settings()
    box.apply(code=2)
    RunningDaemon(box, box.machine()).stop()
    for _ in range(2):
        seen = figures(box)
        assert [seen["hosttune_last_pass_exit_code", r] for r in ("apply", "daemon")] == [2, 2]
        box.apply(code=2)
    assert box.settings() == settings


def test_the_file_goes_when_metrics_are_switched_off(box):
    box.edit("version: 1", "version: 1\nmetrics: true")
    box.apply()
    box.edit("metrics: true", "metrics: false")
    box.apply()
    assert METRICS_PATH not in box.recording().files
