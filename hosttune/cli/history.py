import re

import click

from hosttune.advice.history.events import read_events
from hosttune.cli import history_configs, history_events
from hosttune.cli.options import Parsed, format_option
from hosttune.errors import BadValue, Exit, Refused, did_you_mean, quoted
from hosttune.ledger import CAUSES
from hosttune.machine.live.configs import LiveConfigs
from hosttune.machine.live.journalctl import Journalctl

VOLATILE = (
    "the journal is volatile, so the history begins at the last boot at the earliest; "
    "set Storage=persistent in journald.conf to keep it"
)


def _words(text: str, what: str) -> list[str]:
    if words := re.findall(r"[^\s,]+", text.lower()):
        return words
    raise BadValue(f"it names no {what}", "name one, or leave the option out")


def _parse_causes(text: str) -> list[str]:
    causes = _words(text, "cause")
    for word in (word for word in causes if word not in CAUSES):
        fix = did_you_mean(word, CAUSES, f"the causes are {', '.join(CAUSES)}")
        raise BadValue(f"{quoted(word)} is not a cause", fix)
    return causes


@click.command("history")
@click.option("--since", metavar="WHEN", help="As for journalctl: yesterday, -2h, 22:00.")
@click.option(
    "--lane",
    "lanes",
    type=Parsed("name", lambda text: _words(text, "lane")),
    multiple=True,
    help="Only the changes in these lanes, with commas.",
)
@click.option(
    "--cause",
    "causes",
    type=Parsed("cause", _parse_causes),
    multiple=True,
    help=f"Only these causes, with commas: {', '.join(CAUSES)}.",
)
@click.option("--configs", is_flag=True, help="List the configs that were applied, with diffs.")
@click.option("--config", metavar="previous|current|HASH", help="Print that config, byte for byte.")
@format_option()
def command(
    since: str | None,
    lanes: tuple[list[str], ...],
    causes: tuple[list[str], ...],
    configs: bool,
    config: str | None,
    output: str,
) -> Exit:
    """Show what hosttune changed, when, why, and who was behind it. The oldest comes first."""
    is_filtered = since is not None or bool(lanes or causes)
    if [configs, config is not None, is_filtered].count(True) > 1:
        what = "--configs and --config each stand alone"
        raise Refused(what, "--since, --lane and --cause are for the list of changes")
    if configs:
        return history_configs.show_all(LiveConfigs(), output)
    if config is not None:
        return history_configs.show_one(LiveConfigs(), config, output)
    journal = Journalctl()
    if since is not None:
        journal.require_time(since := since.strip())
    notes = [VOLATILE] if journal.is_volatile() else []
    events = read_events(journal, since, set().union(*lanes), set().union(*causes))
    show = history_events.show_json if output == "json" else history_events.show_text
    return show(events, notes)
