"""The manual's samples of output, its configs, its links and its options are those of the program.

A page marks a block with a comment on the line above it, which a reader does not see.
`<!-- sample: NAME -->` is output that the story of that name must print, and
`<!-- config: NAME -->` is a config that the reference workstation must accept.
"""

import re
from contextlib import ExitStack

import click
import pytest

from hosttune.cli.main import cli as group
from hosttune.data.workstation import workstation
from tests.fast.box import ROOT
from tests.fast.heated import Heated
from tests.fast.running import Running
from tests.fast.usage.test_week import Night, slow_night

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
BLOCK = re.compile(r"^(?:<!-- (\w+): (\w+) -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# The picture of the code is no output, and each adviser's samples belong with its own tests.
CHECKED_ELSEWHERE = {"code.md", "jobs.md"}


def marked(mark):
    return [(name, text) for found, name, _, text in BLOCK.findall(MANUAL) if found == mark]


CONFIGS = dict(marked("config"))


def first_changes(box, monkeypatch):
    box.config_path.write_text(CONFIGS["first"])
    return box.run("apply", "--dry-run").output


def strangers(box, monkeypatch):
    box.add_unit("postgresql.service", {})
    box.add_unit("user.slice", {})
    box.add_cgroup("/system.slice/postgresql.service")
    box.add_cgroup("/user.slice")
    box.config_path.write_text(CONFIGS["exclusive"])
    return box.run("apply", "--dry-run").output


def refused(box, monkeypatch):
    box.edit("max_frequency", "max_frequncy")
    return box.run("apply", code=2).output.replace(f"{box.config_path.parent}/", "")


def drift(box, monkeypatch):
    box.apply()
    box.update("prod-api-1", "0-31")
    return box.run("apply").output


def revert(box, monkeypatch):
    box.apply()
    return box.run("revert").output


def sweep(box, monkeypatch):
    host = Running(workstation(), box.path.parent, monkeypatch)
    host.run("apply")
    host.behave = lambda: (1000, 0, "")
    return host.run("sweep", "cpu", "ci", "--steps", "3.5GHz,4.5GHz,none").stdout


def targets(box, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")  # the office is closed then
    host = Heated(box.path.parent, CONFIGS["targets"], lanes="").start_daemon()
    host.load, host.cards[0].demand = 1, 400
    host.wait(300)
    return host.run("status").stdout


def slow(box, monkeypatch):
    with ExitStack() as stack:
        return slow_night(Night(box.path.parent, monkeypatch, stack))


STORIES = {
    f.__name__: f for f in (first_changes, slow, strangers, refused, drift, revert, sweep, targets)
}


@pytest.mark.parametrize("story", STORIES)
def test_a_sample_is_what_the_program_prints(box, monkeypatch, story):
    [sample] = [text.splitlines() for name, text in marked("sample") if name == story]
    printed = STORIES[story](box, monkeypatch).splitlines()
    assert [line for line in printed if line in sample] == sample, "\n".join(printed)


def test_every_sample_has_a_story():
    assert {name for name, _ in marked("sample")} == STORIES.keys()
    unmarked = [
        (page.name, text)
        for page in PAGES
        if page.name not in CHECKED_ELSEWHERE
        for mark, _, language, text in BLOCK.findall(page.read_text())
        if language in ("", "text", "console") and mark != "sample"
    ]
    assert unmarked == []


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_is_accepted(box, name):
    sensor = "/sys/class/hwmon/hwmon9"
    box.put({f"{sensor}/name": "k10temp\n", f"{sensor}/temp1_input": "50000\n"})
    box.config_path.write_text(CONFIGS[name])
    box.run("check", "--config-only")


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    """As a forge makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each link into the project, as its file and its anchor."""
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name} -> {target.name}#{anchor}"
        for page in PAGES
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme, *others = (page.resolve() for page in PAGES)
    assert {*others} - {target for target, _ in links(readme)} == set()


def options(command):
    """The spellings of each option of a command, and of the commands under it."""
    yield from (option.opts for option in command.params if isinstance(option, click.Option))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from options(command.get_command(context, name))


def test_every_option_is_in_the_manual():
    named = {*re.findall(r"(?<![\w-])--?[a-z][a-z-]*", MANUAL)}
    assert [spellings for spellings in options(group) if not named & {*spellings}] == []
