"""Advice to change the config goes through `hosttune edit`, and never installs a draft's path."""

import json

import pytest

from hosttune.config import DEFAULT_CONFIG
from hosttune.install.unit_files import SERVICE, UNITS, render_unit
from hosttune.machine.host import Exposure, UnitState
from hosttune.machine.live.host import LiveHost
from hosttune.machine.ports import Unit
from tests.fast.box import cli

ETC = "/etc/systemd/system"
ADOPT = "sudo hosttune edit --from OURS"


class Host(LiveHost):
    """It has the recording's files, and every config lies in someone's home."""

    def __init__(self, files):
        self.read, self.list = files.read, files.list

    def is_executable(self, path):
        return False

    def exposures(self, path):
        return [Exposure("/home/a", "is hers")] if path.endswith(".yaml") else []

    def states(self, units):
        return dict.fromkeys(units, UnitState())


def advice(box, monkeypatch, installed_for, environment=""):
    """By check, the commands that doctor advises for the box's config, which is called OURS."""
    ours = str(box.config_path)
    files = {"/etc/default/hosttune": environment}
    for name in UNITS if installed_for else ():
        files[f"{ETC}/{name}"] = render_unit(name, ["/gone/hosttune"], installed_for)
    box.put({path: text.replace("OURS", ours) for path, text in files.items()})
    box.replace(units={SERVICE: Unit(active_state="inactive")})
    box.start("stray")
    machine = box.machine()
    monkeypatch.setattr("hosttune.cli.doctor.open_machine", lambda _: machine)
    monkeypatch.setattr("hosttune.cli.doctor.LiveHost", lambda: Host(machine.files))
    commands = {}
    for finding in json.loads(cli("doctor", "-c", ours, "--format", "json").stdout)["findings"]:
        command = finding["command"].replace(ours, "OURS").partition("; ")[0]
        commands.setdefault(finding["check"], set()).add(command)
    return commands


@pytest.mark.parametrize(
    ("installed_for", "option"), [(DEFAULT_CONFIG, ""), ("/srv/x.yaml", " -c /srv/x.yaml")]
)
def test_a_draft_goes_into_the_config_of_the_units(box, monkeypatch, installed_for, option):
    commands = advice(box, monkeypatch, installed_for)
    assert commands["timer-running"] == {f"sudo hosttune install{option}"}
    assert commands["units-current"] == {f"sudo hosttune install{option}", ADOPT}
    assert commands["pass-recent"] == {f"sudo hosttune apply{option}"}
    assert commands["config-owner"] == {ADOPT}
    assert commands["floating"] == {f"${{EDITOR:-vi}} OURS && {ADOPT}"}


def test_a_draft_is_saved_before_the_units_are_first_installed(box, monkeypatch):
    commands = advice(box, monkeypatch, None)
    assert commands["timer-running"] == {f"{ADOPT} && sudo hosttune install"}


@pytest.mark.parametrize(
    ("installed_for", "environment", "option"),
    [("OURS", "", " -c OURS"), (DEFAULT_CONFIG, "HOSTTUNE_CONFIG=OURS\n", "")],
)
def test_the_config_in_use_is_never_edited_in_place(
    box, monkeypatch, installed_for, environment, option
):
    commands = advice(box, monkeypatch, installed_for, environment)
    assert commands["floating"] == {"sudo hosttune edit"}
    assert commands["units-current"] == {f"sudo hosttune install{option}"}
    assert commands["pass-recent"] == {"sudo hosttune apply -c OURS"}


def test_init_leads_on_to_edit(box, monkeypatch, tmp_path):
    monkeypatch.setattr("hosttune.machine.live.LiveMachine", box.machine)
    result = cli("init", "-o", tmp_path / "a draft.yaml")
    assert f"`hosttune edit --from '{tmp_path}/a draft.yaml'`" in result.stderr
