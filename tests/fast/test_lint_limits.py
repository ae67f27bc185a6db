"""What lint does at its limits.

No result may depend on the machine's speed. So every test has ample time, but for the one step
that it wants stopped, and that step is far too long for any machine.
"""

import contextlib
import gc
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from hosttune.cli.main import cli
from hosttune.lint import limits, reader

PIN = "taskset -c 0-3 make\n"
HEADER = "#!/bin/sh\nnvidia-smi -L\n"
AMPLE_SECONDS = 3600


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _with_ample_time(monkeypatch):
    monkeypatch.setattr(limits, "READING_SECONDS", AMPLE_SECONDS)
    monkeypatch.setattr(limits, "IGNORING_SECONDS", AMPLE_SECONDS)


def lint(*arguments):
    return CliRunner().invoke(cli, ["lint", *arguments], catch_exceptions=False)


def outcome():
    """The exit code, the files with findings, and those that were skipped."""
    result = lint("--format", "json")
    report = json.loads(result.stdout)
    assert report["errors"] == []
    skipped = [skip["path"] for skip in report["skipped"]]
    assert all(path in result.stderr for path in skipped)
    return result.exit_code, [finding["path"] for finding in report["findings"]], skipped


def too_large(start, line):
    return start + line * (limits.LARGEST_FILE // len(line) + 1)


@pytest.mark.parametrize("header", [HEADER, HEADER + "echo unpacking\n" * 1000], ids=len)
@pytest.mark.parametrize("size", [5 << 20, 3 << 30])
def test_an_installer_is_skipped_aloud_and_leaves_the_exit_code_alone(header, size):
    Path("cuda.run").write_text(header)
    os.truncate("cuda.run", size)
    assert outcome() == (0, [], ["cuda.run"])
    assert lint("--format", "github").stdout.startswith("::warning file=cuda.run,")
    Path("a.sh").write_text(PIN)
    assert outcome() == (1, ["a.sh"], ["cuda.run"])


def test_a_payload_in_base64_names_no_setting():
    Path("setup.sh").write_text(too_large("#!/bin/sh\n", "llama" + "A" * 71 + "\n"))
    assert outcome() == (0, [], ["setup.sh"])


@pytest.mark.parametrize("ending", ["sh", "mk", "dockerfile", "env", "yml", "toml", "service"])
def test_a_huge_file_is_incomplete_only_if_it_may_hold_a_setting(ending):
    name = f"huge.{ending}"
    Path(name).write_text(too_large("", "- item\n"))
    assert outcome() == (0, [], [name])
    with open(name, "a") as file:
        file.write("- cpuset: 0-3\n")
    assert outcome() == (3, [], [name])


def test_a_huge_file_of_no_kind_that_lint_reads_is_not_mentioned():
    Path("model.gguf").write_text("GGUF")
    os.truncate("model.gguf", 3 << 30)
    assert outcome() == (0, [], [])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.sh", "source ./huge.env\n" + PIN),
        ("a.mk", "include huge.env\nall:\n\t" + PIN),
        ("a.service", "EnvironmentFile=huge.env\nCPUAffinity=0-3\n"),
    ],
)
def test_a_huge_include_hides_nothing_in_the_file_that_includes_it(name, content):
    Path(name).write_text(content)
    Path("huge.env").write_text(too_large("", "A=1\n"))
    assert outcome() == (1, [name], ["huge.env"])


def test_a_slow_file_is_stopped_whether_it_is_linted_or_included(monkeypatch):
    scan_file = reader.scan_file

    def with_little_time_for_the_slow_file(path, *rest, **options):
        left, interval = signal.getitimer(signal.ITIMER_PROF)
        assert left, "the file is read with no timer running"
        if path == "slow.sh":
            signal.setitimer(signal.ITIMER_PROF, 0.01, interval)
        return scan_file(path, *rest, **options)

    monkeypatch.setattr(reader, "scan_file", with_little_time_for_the_slow_file)
    Path("slow.sh").write_text(PIN + "a;" * 4_000_000)
    assert outcome() == (3, [], ["slow.sh"])
    Path("z.sh").write_text(". ./slow.sh\n" + PIN)
    assert outcome() == (1, ["z.sh"], ["slow.sh"])


def test_a_file_that_takes_too_much_memory_is_stopped():
    """In a process of its own, since this one may have freed memory to spare."""
    Path("wide.yml").write_text("\n" * 8_000_000 + "cpuset: 1\n")
    Path("a.sh").write_text(PIN)
    program = (
        "from hosttune.lint import limits; limits.MOST_MEMORY = 50 << 20; "
        f"limits.READING_SECONDS = {AMPLE_SECONDS}; "
        "from hosttune.cli.main import cli; cli(['lint'])"
    )
    variables = {"PYTHONPATH": str(Path(__file__).parents[2])}
    result = subprocess.run(
        [sys.executable, "-c", program], env=variables, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout[:10]) == (1, "a.sh:1:12:")
    assert "wide.yml: it takes too much memory" in result.stderr


def test_a_step_that_swallows_its_interruption_is_stopped_all_the_same():
    def step():
        for _ in range(2):
            with contextlib.suppress(BaseException):
                for _ in range(10**9):
                    pass
        for _ in range(10**9):
            pass

    before = resource.getrlimit(resource.RLIMIT_DATA), signal.getsignal(signal.SIGPROF)
    with limits.enforced(), pytest.raises(limits.OverLimit):
        limits.Budget(0.01).run(step)
    assert (resource.getrlimit(resource.RLIMIT_DATA), signal.getsignal(signal.SIGPROF)) == before
    assert signal.getitimer(signal.ITIMER_PROF) == (0, 0)


def spin():
    for _ in range(10**9):
        pass


def test_an_interruption_inside_the_garbage_collector_is_sent_again_and_not_shown(monkeypatch):
    dropped, entered = [], []
    monkeypatch.setattr(sys, "unraisablehook", dropped.append)

    def callback(phase, details):
        if not entered:
            entered.append(phase)
            signal.setitimer(signal.ITIMER_PROF, 0.001, signal.getitimer(signal.ITIMER_PROF)[1])
            spin()

    def step():
        gc.callbacks.append(callback)
        gc.collect(0)
        spin()

    try:
        with limits.enforced(), pytest.raises(limits.OverLimit):
            limits.Budget(AMPLE_SECONDS).run(step)
    finally:
        gc.callbacks.remove(callback)
    assert (entered, dropped) == (["start"], [])
    assert sys.unraisablehook == dropped.append


def test_a_timer_signal_that_the_parent_blocked_still_stops_a_step():
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPROF})
    try:
        with limits.enforced():
            assert signal.SIGPROF not in signal.pthread_sigmask(signal.SIG_BLOCK, ())
            with pytest.raises(limits.OverLimit):
                limits.Budget(0.01).run(spin)
    finally:
        assert signal.SIGPROF in signal.pthread_sigmask(signal.SIG_SETMASK, before)


def test_each_step_may_use_half_of_what_the_earlier_ones_left(monkeypatch):
    readings = iter([0, 600, 600, 600, 600, 600])
    monkeypatch.setattr(limits, "time", SimpleNamespace(process_time=lambda: next(readings)))
    allowed = []
    monkeypatch.setattr(signal, "setitimer", lambda _, seconds, *rest: allowed.append(seconds))
    budget = limits.Budget(1000)
    budget.run(list)
    budget.run(list)
    budget.earn(5000)
    budget.run(list)
    assert allowed == [500, 0, 200, 0, 500, 0]


def test_findings_beyond_the_limit_are_owned_up_to(monkeypatch):
    monkeypatch.setattr(limits, "MOST_FINDINGS", 3)
    Path("a.sh").write_text(PIN * 3)
    assert outcome() == (1, ["a.sh"] * 3, [])
    Path("a.sh").write_text(PIN * 4)
    assert outcome() == (1, ["a.sh"] * 3, ["a.sh"])


def test_a_file_just_below_the_limit_gives_all_its_findings():
    Path("a.sh").write_text(PIN + "#" * (limits.LARGEST_FILE - 2 * len(PIN) - 1) + "\n" + PIN)
    assert outcome() == (1, ["a.sh"] * 2, [])


def test_every_include_is_followed():
    for number in range(40):
        Path(f"{number:02}.env").write_text(f"C{number}=1\n")
    Path("a.sh").write_text("".join(f". ./{n:02}.env\n" for n in range(40)) + "taskset -c $C39 a\n")
    assert outcome() == (1, ["39.env"], [])


SHAPES = {
    "deep.yml": "a: " + "[" * 100 + "{cpuset: 1}" + "]" * 100,
    "chain.sh": "V0=1\n" + "".join(f"V{n + 1}=$V{n}\n" for n in range(20)) + "taskset -c $V20 a",
    "choices.sh": "a && C=x\n" * 300 + "taskset -c $C a",
    "long.sh": "C=1" + ",1" * 3000 + "\ntaskset -c $C a",
    "strings.sh": "A=" * 10 + "AllowedCPUs=1",
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_that_is_not_followed_to_its_end_is_named(name):
    Path(name).write_text(SHAPES[name])
    assert outcome() == (0, [], [name])


def test_a_huge_ignore_file_ignores_nothing_and_is_named():
    Path("a.sh").write_text(PIN)
    Path(".gitignore").write_text("a.sh\n")
    os.truncate(".gitignore", 3 << 30)
    assert outcome() == (1, ["a.sh"], [".gitignore"])


def test_slow_ignore_rules_ignore_nothing_and_are_named(monkeypatch):
    monkeypatch.setattr(limits, "IGNORING_SECONDS", 0.05)
    Path("a.sh").write_text(PIN)
    Path(".gitignore").write_text("a.sh\n" + "".join(f"*{n}*a*\n" for n in range(90_000)))
    assert outcome() == (1, ["a.sh"], [".gitignore"])
