"""`--help`, the man page and the completions list the commands in the same groups and order."""

import re
import runpy

from click.testing import CliRunner

from hosttune.cli import main
from tests.fast.box import ROOT, cli

GROUPS = {
    "Everyday": ["init", "edit", "install", "status", "check", "apply", "profile"],
    "When something is wrong": [
        "doctor",
        "history",
        "pause",
        "resume",
        "revert",
        "uninstall",
        "snapshot",
    ],
    "Advice": ["measure", "sweep", "lint", "jobs", "fit", "demo"],
    "For scripts": ["get", "run", "daemon", "recall"],
}


def test_help_groups_the_commands():
    sections = re.findall(r"(?m)^(\w.*):\n((?:  .*\n)+)", cli("--help").stdout)
    shown = {title: re.findall(r"(?m)^  ([a-z]+)", rows) for title, rows in sections}
    assert shown == {"Options": [], **GROUPS}


def test_the_man_page_has_the_same_groups(capsys):
    runpy.run_path(str(ROOT / "packaging/man_page.py"), run_name="__main__")
    sections = re.findall(r"(?ms)^\.SH COMMANDS: (.*?)$(.*?)(?=^\.SH)", capsys.readouterr().out)
    shown = {
        title.capitalize(): [*dict.fromkeys(re.findall(r"(?m)^\.SS (\w+)", text))]
        for title, text in sections
    }
    assert shown == GROUPS


def test_completion_offers_the_commands_in_that_order():
    asking = {"_HOSTTUNE_COMPLETE": "bash_complete", "COMP_WORDS": "hosttune ", "COMP_CWORD": "1"}
    offered = CliRunner().invoke(main.cli, prog_name="hosttune", env=asking).stdout.split()
    assert offered == [f"plain,{name}" for names in GROUPS.values() for name in names]
