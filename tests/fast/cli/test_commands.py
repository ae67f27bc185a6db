"""What scripts rely on: output, JSON, exit codes."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from hosttune import __version__
from hosttune.cli.main import COMMANDS
from hosttune.install.unit_files import UNITS, render_unit
from tests.fast.box import FAST, PEAK, ROOT, Box, cli
from tests.fast.guard import ReachedLiveHost

FORMATS = FAST / "formats"


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("cpus", "4-15,20-31"),
        ("cpu-count", "24"),
        ("core-count", "12"),
        ("mask", "fff0fff0"),
        ("slice", "hosttune-ci_jobs.slice"),
        ("nodes", "0"),
    ],
)
def test_get(box, field, value):
    box.edit("  ci:", "  ci-jobs:")
    assert box.get("ci-jobs", field) == value


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["get", "cj"], "the lanes are protected, ci"),
        (["get", "ci", "cores"], "is not one of"),
        (["apply", "--only", "gpu"], "did you mean gpus?"),
        (["apply", "--only", ""], "not a kind"),
        (["pause", "10"], "has no unit"),
        (["pause", "0s"], "between a second and a year"),
        (["daemon"], "--machine"),
        (["install"], "--machine"),
        (["uninstall"], "--machine"),
    ],
)
def test_bad_usage_is_refused_with_nothing_on_stdout(box, words, says):
    before = box.path.read_bytes()
    result = box.run(*words, code=2)
    assert (result.stdout, box.path.read_bytes()) == ("", before)
    assert says in result.stderr


def test_run_keeps_its_own_failures_apart_from_the_commands(box):
    assert cli("run", "ci").exit_code == 125
    assert cli("run", "ci", "--machine", box.path, "--", "true").exit_code == 125


def test_dry_run_prints_what_apply_then_logs(box):
    planned = box.run("apply", "--dry-run").stdout.splitlines()
    assert planned == box.run("check", code=1).stdout.splitlines() == box.apply()
    assert box.run("check").output == ""


def test_json(box):
    box.apply()
    box.update("forgejo-runner", "0-1")
    change = {
        "kind": "containers",
        "target": "forgejo-runner",
        "setting": "cpus",
        "lane": "ci",
        "old": "0-1",
        "new": "4-15,20-31",
        "cause": "drift",
        "phase": "move",
        "result": "planned",
        "detail": None,
    }
    report = box.json("check", code=1)
    assert re.fullmatch("[0-9a-f]{64}", digest := report.pop("config_hash"))
    quiet = {"version": 1, "failures": [], "notes": [], "pauses": []}
    assert report == quiet | {"exit_code": 1, "changes": [change]}
    assert box.json("apply")["changes"] == [change | {"result": "done"}]
    assert box.json("get", "ci", "cpu-count") == {
        "version": 1,
        "config_hash": digest,
        "lane": "ci",
        "field": "cpu-count",
        "value": 24,
    }
    assert box.json("revert")["pauses"][0]["command"] == "revert"


def test_github_annotations(box):
    assert "::error::cpus 4-15,20-31: " in box.run("check", "--format", "github", code=1).stdout
    box.edit("400 W", "400")
    refused = box.run("check", "--config-only", "--format", "github", code=2)
    assert "line=15,col=18" in refused.stderr.splitlines()[0]


def test_a_name_cannot_forge_a_log_line(box):
    box.start("buildx_buildkit_\n<3>forged\x1b[2J")
    assert any("buildx_buildkit_\\n<3>forged\\x1b[2J: cpus" in line for line in box.apply())


def test_a_crash_exits_3(box, monkeypatch):
    monkeypatch.setattr("hosttune.cli.apply.apply", lambda *_: 1 / 0)
    assert cli("apply", "--machine", box.path).exit_code == 3


def test_the_journal_gets_a_priority_for_each_cause(box, tmp_path):
    box.apply()
    box.start("FORGEJO-ACTIONS-1")
    box.update("forgejo-runner", "0-1")
    box.set_online("0,2-31")
    with open(tmp_path / "journal", "w+") as journal:
        stream = Path(journal.name).stat()
        environment = {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
        words = ["apply", "-c", box.config_path, "--machine", box.path]
        subprocess.run(
            [sys.executable, "-m", "hosttune", *words], stderr=journal, env=environment, check=True
        )
    lines = Path(journal.name).read_text().splitlines()
    assert {(line[:3], line.split()[-1]) for line in lines} == {
        ("<4>", "drift)"),
        ("<5>", "hardware)"),
        ("<6>", "new)"),
    }


def test_a_quiet_pass_imports_only_what_its_config_needs(box):
    box.config("lanes: {ci: {cores: 4-15, max_frequency: 4 GHz}}")
    box.apply()
    words = ["apply", "-c", box.config_path, "--machine", box.path]
    program = [sys.executable, "-X", "importtime", "-m", "hosttune", *words]
    trace = subprocess.run(program, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in trace.splitlines()}
    assert "yaml" in imported
    assert not imported & {"docker", "pynvml", "jsonschema", "rich", "psutil", "prometheus_client"}


def test_the_demo_tells_the_story_and_leaves_something_to_try(tmp_path):
    story = cli("demo", tmp_path / "a b")
    assert story.exit_code == 0
    assert re.findall(r"\(exit (\d)\)", story.stdout) == ["0", "0", "0", "0", "2"]
    for line in (
        "0-3,16-19 (lane protected, drift)",
        "cpus 4-5,20-21: max_frequency 4.5 GHz -> uncapped",
    ):
        assert line in story.stdout
    for suggestion in story.stdout.splitlines()[-3:]:
        assert subprocess.run(shlex.split(suggestion), capture_output=True).returncode == 0
    assert cli("demo", tmp_path / "a b").exit_code == 2


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "[" * 100_000,
        '{"version": 2, "files": {}}',
        '{"version": 1, "files": {}}',
        '{"version": 1, "files": {"/sys/devices/system/cpu/online": 3}}',
        '{"version": 1, "files": {"/sys/devices/system/cpu/online": "0"}, "containers": [{}]}',
        '{"version": 1, "files": {"/sys/devices/system/cpu/online": "0"}, "gpus": {}}',
    ],
    ids=range(8),
)
def test_a_bad_recording_is_refused(box, text):
    box.path.write_text(text)
    assert "hosttune snapshot" in box.apply(code=2)[0]
    assert box.path.read_text() == text


def test_a_recording_with_files_alone_has_no_systemd_docker_or_gpu(box):
    box.replace(containers=None, units=None, gpus=None)
    box.edit("    cores: rest\n", "    cores: rest\n    units: [nginx.service]\n")
    assert [line.split(": ")[1] for line in box.apply(code=3)[1:]] == [
        "units",
        "containers",
        "gpus",
    ]
    assert box.policies()[4_500_000] == "4-15,20-31"
    box.config("lanes: {ci: {cores: rest, containers: [], units: []}}")
    box.apply()


def test_a_snapshot_keeps_only_the_labels_that_are_needed(box, tmp_path):
    box.edit("- sglang", "- label: team")
    box.start("web", labels={"team": "a", "token": "secret", "com.docker.compose.service": "web"})
    box.run("snapshot", "-o", tmp_path / "copy.json")
    copy = json.loads((tmp_path / "copy.json").read_text())
    assert copy["containers"][-1]["labels"] == {"team": "a", "com.docker.compose.service": "web"}
    planned = sorted(box.run("apply", "--dry-run").stdout.splitlines())
    assert (
        sorted(Box(tmp_path, tmp_path / "copy.json", box.config_path.read_text()).apply())
        == planned
    )


def test_a_snapshot_overwrites_only_a_recording(box):
    before = box.config_path.read_bytes()
    box.run("snapshot", "-o", box.config_path, code=2)
    assert box.config_path.read_bytes() == before
    box.run("snapshot", "-o", box.path)


def test_an_option_before_the_command_is_explained():
    result = cli("-c", "hosttune.yaml", "apply")
    assert result.exit_code == 2
    assert "options follow the command" in result.stderr


def test_a_sysroot_without_cpus_is_refused(tmp_path):
    assert cli("snapshot", "--sysroot", tmp_path, "-o", tmp_path / "box.json").exit_code == 2
    assert not (tmp_path / "box.json").exists()


def test_version_1_of_the_config_recording_ledger_and_pause_still_open(tmp_path):
    box = Box(tmp_path, FORMATS / "recording-1.json", (FORMATS / "config-1.yaml").read_text())
    assert box.json("check", code=1)["pauses"][0]["released"] == ["gpus"]
    assert {change["kind"] for change in box.json("check", code=1)["changes"]} == {"gpus"}
    assert box.json("check", code=1)["notes"] == []
    box.run("revert")
    assert box.policies() == {5_000_000: "0-3"}
    assert box.policies("energy_performance_preference") == {"balance_performance": "0-3"}
    assert (box.runs_on("job"), box.runs_on("build.service")) == ("0-3", "0-3")


def test_paths_stay_text_in_a_unit_file():
    text = render_unit("hosttune.service", ["/opt/my $tools/hosttune"], '/etc/50% "$x".yaml')
    assert 'ExecStart="/opt/my $tools/hosttune" apply -c "/etc/50%% \\"$$x\\".yaml"\n' in text
    assert 'ConditionPathExists=|/etc/50%% "$x".yaml\n' in text
    for name in UNITS:
        shipped = render_unit(name, ["/usr/bin/hosttune"], "/etc/hosttune/hosttune.yaml")
        assert shipped == (ROOT / "systemd" / name).read_text()


def test_every_command_has_help_and_a_place_in_the_manual():
    assert cli("--version").stdout == f"hosttune {__version__}\n"
    manual = (ROOT / "docs/commands.md").read_text()
    for name in COMMANDS:
        assert cli(name, "--help").stdout.startswith(f"Usage: hosttune {name}")
        assert f"`{name}" in manual


def test_this_suite_cannot_reach_the_live_host(box):
    with pytest.raises(ReachedLiveHost):
        cli("get", "ci", "-c", box.config_path)
    assert box.policies() == {PEAK: "0-31"}
