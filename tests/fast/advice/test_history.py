"""The history, with a recording in the live machine's place and a journal of the test's own."""

import json
import os
import socket
import stat
import sys
import tempfile
import time
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from hosttune.config.load import digest_of
from hosttune.engine.history import record_changes
from hosttune.errors import Incomplete, Level
from hosttune.ledger import Actor
from hosttune.machine.live import LiveMachine, journalctl
from hosttune.machine.live.configs import FOLDER
from hosttune.passes.preview import preview
from hosttune.passes.request import Request
from tests.fast.box import FAST, cli
from tests.fast.guard import ReachedLiveHost
from tests.fast.journal import Journal

NOBODY = dict.fromkeys(("command", "pid", "unit", "user"))
LIFTED = "cpus 4: max_frequency 5 GHz -> 4.5 GHz (lane ci, drift)"


class Host:
    def __init__(self, box, journal, monkeypatch):
        self.box, self.journal, self.patch = box, journal, monkeypatch
        monkeypatch.setattr("hosttune.machine.live.LiveMachine", lambda: journal.machine(box))
        monkeypatch.setattr("hosttune.cli.history.Journalctl", journal.journalctl)
        monkeypatch.setattr("hosttune.cli.history.LiveConfigs", journal.configs)
        monkeypatch.setenv("HOSTTUNE_CONFIG", str(box.config_path))
        monkeypatch.setenv("SUDO_USER", "alice")

    def run(self, *words, code=0, is_stuck=False):
        self.patch.setattr(sys, "argv", ["hosttune", *map(str, words)])
        with nullcontext() if is_stuck else self.journal:
            result = cli(*words)
        assert "Traceback" not in result.stderr, result.stderr
        assert result.exit_code == code, result.stdout + result.stderr
        assert code != 2 or not result.stdout
        return result

    def json(self, *words, code=0):
        return json.loads(self.run(*words, "--format", "json", code=code).stdout)

    def lines(self, *options):
        """The history, without the times."""
        return [line[21:] for line in self.run("history", *options).stdout.splitlines()]

    def become_a_unit(self):
        self.patch.delenv("SUDO_USER")
        self.patch.setenv("INVOCATION_ID", "1")
        self.patch.setattr("hosttune.machine.live.journal.stderr_is_journal", lambda: True)
        self.box.put({"/proc/self/cgroup": "0::/system.slice/hosttune.service\n"})

    def lift_a_cap(self):
        self.box.set_policies("4", "scaling_max_freq", 5_000_000)

    def apply_config(self, source):
        self.box.config_path.write_bytes(source)
        return self.run("apply")

    def kept_files(self):
        return sorted(Path(f"{self.journal.root}{FOLDER}").iterdir())


@pytest.fixture
def host(box, monkeypatch):
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        journal = Journal(folder)
        with journal.socket:
            yield Host(box, journal, monkeypatch)


def capped_at(mhz):
    return f"version: 1\nlanes:\n  ci:\n    cores: 0-3\n    max_frequency: {mhz} MHz\n".encode()


def test_a_typed_pass_is_read_back_with_its_own_fields_and_its_user(host):
    started, applied = time.time(), host.json("apply")
    changes = host.json("history")["changes"]
    assert len(changes) == len(applied["changes"]) > 5
    for remembered, made in zip(changes, applied["changes"], strict=True):
        assert remembered | made == remembered
        assert remembered["config_hash"] == applied["config_hash"]
        assert started <= remembered["time"] <= time.time()
        assert remembered["by"] == {
            "command": "hosttune",
            "pid": os.getpid(),
            "unit": None,
            "user": "alice",
        }


def test_what_changes_nothing_on_the_host_leaves_no_trace(host):
    for words in (["apply", "--dry-run"], ["apply", "--machine", host.box.path], ["resume"]):
        host.run(*words)
    assert (host.journal.entries, host.journal.configs().list()) == ([], [])
    assert host.run("apply").stderr == ""
    assert "no such change" in host.run("history").stderr
    assert host.json("history")["changes"] == []


def test_the_exits_are_acts_beside_the_changes_that_they_make(host):
    host.box.apply()
    said = [host.run(*words).stderr for words in (["pause", "1h"], ["resume"], ["revert"])]
    assert host.lines() == [
        f"{line}  by alice (hosttune {command})"
        for command, lines in zip(("pause", "resume", "revert"), said, strict=True)
        for line in lines.splitlines()
    ]
    history = host.json("history")
    assert [act["command"] for act in history["acts"]] == ["pause", "resume", "revert"]
    assert {change["command"] for change in history["changes"]} == {"revert"}
    assert host.json("history", "--lane", "ci")["acts"] == history["acts"]
    assert "no such change" in host.run("history", "--lane", "cii").stderr


def test_a_switch_of_a_profile_is_an_act_even_if_it_changes_nothing(host):
    profile = "profiles: {sprint: {lanes: {ci: {max_frequency: none}}}}\n"
    host.box.config_path.write_text(host.box.config_path.read_text() + profile)
    host.box.apply()
    for words in (["off", "sprint"], ["on", "sprint"], ["auto"]):
        host.run("profile", *words)
    host.run("pause", "1h")
    lines = host.lines("--cause", "profile")
    phrases = [
        "sprint is off: by hand",
        "sprint is on: by hand",
        "4-15,20-31: max_frequency 4.5 GHz -> uncapped",
        "sprint is off: it is only",
        "4-15,20-31: max_frequency uncapped -> 4.5 GHz",
    ]
    for line, phrase in zip(lines, phrases, strict=True):
        assert phrase in line and line.endswith("by alice (hosttune profile)")


def test_drift_is_never_blamed_on_whoever_healed_it(host):
    host.box.apply()
    host.lift_a_cap()
    host.run("apply")
    [line] = host.lines()
    assert line.startswith(LIFTED) and "unknown writer" in line and "healed by alice" in line
    [change] = host.json("history")["changes"]
    assert (change["by"], change["run_by"]["user"]) == (NOBODY, "alice")


@pytest.mark.parametrize(
    ("writer", "words"),
    [
        (Actor("tuned", 7, "tuned.service"), "tuned (pid 7, tuned.service)"),
        (Actor(pid=7, note="it had ended"), "a process (pid 7, it had ended)"),
        (Actor("a\n_UID=0\x1b[2J", 7, user="bob"), r"a\n_UID=0\x1b[2J (pid 7, user bob)"),
    ],
)
def test_a_known_writer_is_named_and_stays_text(host, writer, words):
    host.box.apply()
    host.lift_a_cap()
    host.become_a_unit()
    machine = host.journal.machine(host.box)
    report, _ = preview(machine, Request(str(host.box.config_path)))
    [line] = report.lines
    with host.journal:
        line = replace(line, change=replace(line.change, by=writer))
        record_changes(machine, print, Level.WARNING, str(line), [line], report)
    assert host.lines() == [f"{LIFTED}  undone by {words}"]
    [change] = host.json("history")["changes"]
    assert change["by"] == {name: getattr(writer, name) or None for name in NOBODY}
    assert change["by_note"] == (writer.note or None)


def test_a_unit_logs_each_line_once_and_a_newcomer_is_only_in_the_history(host):
    host.box.apply()
    host.become_a_unit()
    host.lift_a_cap()
    host.box.start("FORGEJO-ACTIONS-1")
    [newcomer] = host.run("apply").stderr.splitlines()  # which the unit has journald drop
    entries = [(entry["PRIORITY"], entry.get("MESSAGE")) for entry in host.journal.entries]
    assert entries == [("4", LIFTED), ("5", None)]
    assert host.lines("--cause", "new") == [f"{newcomer}  by hosttune.service (hosttune apply)"]


def test_in_a_unit_a_fight_is_announced_after_its_heal(host):
    host.box.apply()
    host.become_a_unit()
    for _ in range(7):
        host.lift_a_cap()
        host.run("apply")
    *heals, fight = filter(None, (entry.get("MESSAGE") for entry in host.journal.entries))
    assert (heals, "this is a fight" in fight) == ([LIFTED] * 5, True)
    assert len(host.lines()) == 7


def test_the_filters_narrow_it_together(host):
    host.run("apply")
    between = f"@{time.time()}"
    host.lift_a_cap()
    host.box.update("prod-api-1", "0-31")
    host.run("apply")

    def found(*options):
        return {(c["lane"], c["cause"]) for c in host.json("history", *options)["changes"]}

    assert found("--since", between) == {("ci", "drift"), ("protected", "drift")}
    assert found("--lane", "ci") == {("ci", "config"), ("ci", "drift")}
    assert found("--lane", " CI, gone", "--cause", "Drift", "--cause", "new") == {("ci", "drift")}
    assert found("--lane", "c") == found("--lane", "+") == set()
    assert found("--until", between) == {
        ("ci", "config"),
        ("protected", "config"),
        (None, "config"),
    }
    assert found("--since", between, "--kind", "frequency") == {("ci", "drift")}
    assert found("--since", between, "--tenant", "web, prod-api-*") == {("protected", "drift")}
    assert found("--tenant", "prod-api") == found("--tenant", "sglang", "--kind", "gpus") == set()


def test_each_boot_is_one_line_before_its_changes(host):
    journal = host.journal
    journal.start(90_000, "old", uptime=80_000)  # a restart of journald
    journal.start(100_004, "first", uptime=4)
    journal.start(100_009, "first", uptime=9)  # again, after the initrd
    journal.start(100_500, "forged", transport="journal")
    journal.start(200_700, "second", uptime=700)
    host.run("pause", "1h")
    *boots, paused = host.lines("--lane", "ci")
    assert (boots, paused.startswith("paused")) == (["the host booted"] * 2, True)
    assert host.lines("--kind", "gpus") == host.lines("--tenant", "sglang") == boots
    assert host.json("history")["boots"] == [
        {"time": 100_000, "id": "first"},
        {"time": 200_000, "id": "second"},
    ]
    assert host.json("history", "--until", "@150000")["boots"] == [{"time": 100_000, "id": "first"}]
    assert host.lines("--cause", "drift") == []


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (["--since", "teatime"], "'teatime' is not a time"),
        (["--until", "teatime"], "--until: 'teatime' is not a time"),
        (["--since", "@9", "--until", "@5"], "--until '@5' is before --since '@9'"),
        (["--kind", "containres"], "did you mean containers?"),
        (["--tenant", " ,"], "names no tenant"),
        (["--configs", "--until", "@5"], "each stand alone"),
        (["--since", ""], "'' is not a time"),
        (["--cause", "drfit"], "did you mean drift?"),
        (["--lane", ","], "names no lane"),
        (["--configs", "--lane", "ci"], "each stand alone"),
        (["--configs", "--config", "previous"], "each stand alone"),
        (["--config", "previous"], "only one config"),
        (["--config", "/etc/hosttune.yaml"], "does not name a kept config"),
        (["--config", ""], "does not name a kept config"),
        (["--config", "0000"], "no kept configs have a hash like '0000'"),
    ],
)
def test_wrong_options_are_refused(host, options, says):
    host.apply_config(capped_at(4000))
    assert says in host.run("history", *options, "--format", "json", code=2).stderr


def test_entries_from_anyone_but_root_are_left_out(host):
    host.journal.uid = 1000
    host.run("apply")
    host.run("pause", "1h")
    assert host.journal.entries
    assert host.lines() == []


def test_a_volatile_a_closed_and_a_missing_journal_are_each_said(host, monkeypatch):
    assert host.json("history")["notes"] == []
    in_memory = Path(str(host.journal.file).replace("/var/log/", "/run/log/"))
    in_memory.parent.mkdir(parents=True)
    in_memory.touch()
    assert "is volatile" in host.run("history").stderr
    assert "is volatile" in host.json("history")["notes"][0]
    in_memory.unlink()
    host.journal.file.unlink()
    assert "keeps no journal" in host.run("history", code=3).stderr

    def denied(*_):
        raise PermissionError

    monkeypatch.setattr(journalctl, "open", denied, raising=False)  # root can open any file
    assert "closed to this user" in host.run("history", code=3).stderr


def test_a_journal_that_fails_half_way_gives_what_it_had_and_exits_3(host):
    made = host.json("apply")["changes"]
    host.journal.entries.append(None)
    history = host.json("history", code=3)
    assert len(history["changes"]) == len(made)
    assert history["failures"] == ["journalctl failed: Bad message"]


def test_a_silent_journalctl_is_given_up_on(host, monkeypatch):
    monkeypatch.setattr(journalctl, "SILENCE_SECONDS", 0.1)
    (host.journal.root / "reader").write_text("#!/bin/sh\nexec sleep 600\n")
    assert "gave no answer" in host.run("history", code=3).stderr


def test_a_pass_needs_no_journal(host):
    host.become_a_unit()
    planned = host.run("apply", "--dry-run").stdout
    os.unlink(host.journal.path)
    assert host.run("apply", is_stuck=True).stderr == planned


def test_a_stuck_journal_is_waited_for_once_and_the_lines_are_still_logged(host, monkeypatch):
    host.become_a_unit()
    planned = host.run("apply", "--dry-run").stdout.splitlines()
    with suppress(BlockingIOError):
        while True:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as filler:
                filler.sendto(b"x", socket.MSG_DONTWAIT, host.journal.path)
    waits, real = [], socket.socket.settimeout
    monkeypatch.setattr("hosttune.machine.live.journal.PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(socket.socket, "settimeout", lambda s, t: waits.append(t) or real(s, t))
    warning, *lines = host.run("apply", is_stuck=True).stderr.splitlines()
    assert (lines, "(it is stuck)" in warning) == (planned, True)
    assert waits == [0.05] + [0] * (len(planned) - 1)


def test_the_fast_suite_cannot_reach_the_hosts_own_journal():
    with pytest.raises(ReachedLiveHost):
        sys.audit("socket.connect", None, LiveMachine().journal.socket_path)
    with pytest.raises(ReachedLiveHost):
        sys.audit("subprocess.Popen", None, [journalctl.Journalctl().program], None, None)


def test_an_earlier_config_comes_back_byte_for_byte(host):
    odd = "\ufeff# caf\u00e9\t\n".encode() + capped_at(4000).replace(b"\n", b"\r\n").rstrip()
    host.apply_config(odd)
    host.apply_config(capped_at(4100))
    host.box.config_path.write_text("lanes: [")
    host.run("apply", code=2)
    for name in ("previous", " Previous", digest_of(odd), digest_of(odd)[:6].upper()):
        assert host.run("history", "--config", name).stdout_bytes == odd
    assert host.json("history", "--config", "current")["text"] == capped_at(4100).decode()
    assert "an edit that was not applied" in host.run("history", "--config", "previous").stderr
    host.apply_config(capped_at(4100))
    assert host.run("history", "--config", "previous").stderr == ""


def test_the_list_has_the_latest_twenty_each_once_with_what_it_changed(host):
    for mhz in (*range(3000, 3022), 3010):
        host.apply_config(capped_at(mhz))
    configs = host.json("history", "--configs")["configs"]
    order = (3010, *range(3021, 3010, -1), *range(3009, 3001, -1))
    assert [c["hash"] for c in configs] == [digest_of(capped_at(mhz)) for mhz in order]
    assert len(host.kept_files()) == 20
    text = host.run("history", "--configs").stdout.splitlines()
    assert text[0].split()[::3] == [digest_of(capped_at(3010))[:12], "current"]
    assert text[5:7] == ["    -    max_frequency: 3021 MHz", "    +    max_frequency: 3010 MHz"]
    assert text[-1] == "    (the oldest that is kept)"


def test_the_list_says_where_it_has_no_diff_to_show(host):
    host.apply_config(capped_at(4000) + b"#\n" * 2000)
    host.apply_config(capped_at(4000))
    host.apply_config(capped_at(4000).decode().replace("\n", "\r\n").encode("utf-16"))
    alike, long, _ = (config["note"] for config in host.json("history", "--configs")["configs"])
    assert ("only the line ends" in alike, "too long to compare" in long) == (True, True)


def test_a_config_is_kept_only_once_a_pass_has_applied_it(host):
    host.apply_config(capped_at(4000))
    host.run("pause", "1h")
    host.apply_config(capped_at(4100))
    assert len(host.kept_files()) == 1
    host.run("resume")
    host.run("apply")
    host.apply_config(capped_at(4100) + b"# no setting differs\n")
    assert len(host.kept_files()) == 3


def test_the_copies_are_for_their_owner_alone_whatever_the_umask(host):
    before = os.umask(0)
    try:
        host.run("apply")
    finally:
        os.umask(before)
    [copy] = host.kept_files()
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (copy, *copy.parents[:2])]
    assert modes == [0o600, 0o700, 0o755]


def test_a_damaged_copy_is_never_given_out(host):
    for mhz in (4000, 4100):
        host.apply_config(capped_at(mhz))
    host.kept_files()[0].write_bytes(capped_at(400))
    result = host.run("history", "--config", "previous", code=3)
    assert (result.stdout, "no longer the config" in result.stderr) == ("", True)
    notes = [c["note"] for c in host.json("history", "--configs", code=3)["configs"]]
    assert notes == ["the copy before it is damaged", "this copy is damaged"]


def test_a_full_disk_fails_no_pass_and_the_config_is_kept_later(host):
    def full(*_, **__):
        raise Incomplete("No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hosttune.machine.live.files.LiveState.write", full)
        assert "no copy of this config is kept yet" in host.apply_config(capped_at(4000)).stderr
        assert host.run("apply").stderr == ""
    host.run("apply")
    assert host.run("history", "--config", "current").stdout_bytes == capped_at(4000)


def test_a_quiet_pass_touches_neither_the_journal_nor_the_copies(host):
    host.run("apply")
    machine = host.box.machine()
    del machine.journal, machine.configs
    host.patch.setattr("hosttune.machine.live.LiveMachine", lambda: machine)
    assert host.run("apply").stderr == ""


def test_what_the_first_release_stored_still_opens(host):
    formats = FAST / "formats"
    host.journal.entries += json.loads((formats / "journal-1.json").read_text())
    healed, reverted = host.lines()
    assert healed.startswith(LIFTED) and healed.endswith("tuned (pid 812, tuned.service)")
    assert "reverted" in reverted and reverted.endswith("by root (hosttune revert)")
    folder, digest = Path(f"{host.journal.root}{FOLDER}"), digest_of(capped_at(4000))
    folder.mkdir(parents=True)
    (folder / f"000007-1798500000-{digest}.yaml").write_bytes(capped_at(4000))
    assert host.json("history", "--config", digest)["time"] == 1798500000


def test_like_changes_to_interrupts_are_one_line_and_json_keeps_each(host):
    host.box.put({f"/proc/irq/{number}/smp_affinity_list": "0-31" for number in range(30, 35)})
    host.box.config("lanes: {prod: {cores: 0-3, exclusive: true}}")
    host.run("apply")
    [line] = [line for line in host.lines() if "irq_affinity" in line]
    assert line.startswith("interrupts (5): irq_affinity -> 4-15,20-31 (config)")
    changes = host.json("history")["changes"]
    assert [c["target"] for c in changes if c["setting"] == "irq_affinity"] == [
        *map(str, range(30, 35))
    ]
