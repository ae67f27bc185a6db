"""What lint does at its limits.

No result may depend on the machine's speed. So every test has ample time, but for the one step
that it wants stopped, and that step is far too long for any machine.
"""

import json
import os
import signal
from pathlib import Path

import pytest
from click.testing import CliRunner

from hosttune.advice.lint import limits
from hosttune.cli.main import cli

PIN = "taskset -c 0-3 make\n"
HEADER = "#!/bin/sh\nnvidia-smi -L\n"
AMPLE_SECONDS = 3600


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _with_ample_time(monkeypatch):
    monkeypatch.setattr(limits, "MOST_SECONDS", AMPLE_SECONDS)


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
def test_a_huge_installer_is_named_and_hides_no_other_finding(header):
    Path("cuda.run").write_text(header)
    os.truncate("cuda.run", 3 << 30)
    assert outcome() == (3, [], ["cuda.run"])
    assert lint("--format", "github").stdout.startswith("::warning file=cuda.run,")
    Path("a.sh").write_text(PIN)
    assert outcome() == (1, ["a.sh"], ["cuda.run"])


@pytest.mark.parametrize("ending", ["sh", "mk", "dockerfile", "env", "yml", "toml", "service"])
def test_a_file_over_the_limit_is_incomplete(ending):
    name = f"huge.{ending}"
    Path(name).write_text("#" * (limits.LARGEST_FILE + 1))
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
    monkeypatch.setattr(limits, "MOST_SECONDS", 0.5)
    monkeypatch.setattr(limits, "MOST_TOKENS", limits.LARGEST_FILE)
    Path("slow.sh").write_text(PIN + "a;" * 4_000_000)
    assert outcome() == (3, [], ["slow.sh"])
    Path("z.sh").write_text(". ./slow.sh\n" + PIN)
    assert outcome() == (1, ["z.sh"], ["slow.sh"])


def test_no_timer_outlives_the_run():
    Path("a.sh").write_text(PIN)
    handler = signal.getsignal(signal.SIGPROF)
    lint()
    assert signal.getitimer(signal.ITIMER_PROF) == (0, 0)
    assert signal.getsignal(signal.SIGPROF) == handler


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
    "blanks.service": "CPUAffinity=1\n" + " " * limits.LARGEST_UNIT,
    "strings.sh": "A=" * 10 + "AllowedCPUs=1",
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_that_is_not_followed_to_its_end_is_named(name):
    Path(name).write_text(SHAPES[name])
    assert outcome() == (3, [], [name])


def test_a_huge_ignore_file_ignores_nothing_and_is_named():
    Path("a.sh").write_text(PIN)
    Path(".gitignore").write_text("a.sh\n")
    os.truncate(".gitignore", 3 << 30)
    assert outcome() == (1, ["a.sh"], [".gitignore"])


def test_slow_ignore_rules_ignore_nothing_and_are_named(monkeypatch):
    monkeypatch.setattr(limits, "MOST_SECONDS", 0.3)
    Path("a.sh").write_text(PIN)
    Path(".gitignore").write_text("a.sh\n" + "*a" * 25 + "*b\n")
    Path("a" * 200).touch()
    assert outcome() == (1, ["a.sh"], [".gitignore"])


def test_a_dense_file_is_skipped_only_if_it_would_be_parsed(monkeypatch):
    monkeypatch.setattr(limits, "MOST_TOKENS", 100)
    Path("dense.sh").write_text(PIN + "a;" * 50)
    Path("indented.sh").write_text(" " * 1000 + PIN)
    Path("lock.yaml").write_text("- a\n" * 1000)
    assert outcome() == (1, ["indented.sh"], ["dense.sh"])
