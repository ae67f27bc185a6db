import re

import click

from hosttune.advice.history.events import Filters, read_events
from hosttune.cli import history_configs, history_events
from hosttune.cli.options import Parsed, format_option, kinds_option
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


def _parse_tenants(text: str) -> list[str]:
    if names := [name.strip() for name in text.split(",") if name.strip()]:
        return names
    raise BadValue("it names no tenant", "name one, or leave the option out")


def _parse_causes(text: str) -> list[str]:
    causes = _words(text, "cause")
    for word in (word for word in causes if word not in CAUSES):
        fix = did_you_mean(word, CAUSES, f"the causes are {', '.join(CAUSES)}")
        raise BadValue(f"{quoted(word)} is not a cause", fix)
    return causes


@click.command("history")
@click.option("--since", metavar="WHEN", help="As for journalctl: yesterday, -2h, 22:00.")
@click.option("--until", metavar="WHEN", help="The end, written the same way.")
@click.option(
    "--tenant",
    "tenants",
    type=Parsed("name", _parse_tenants),
    multiple=True,
    help="Only the changes to these containers, units or VMs: names or globs, with commas.",
)
@kinds_option("--kind", "kinds", default=frozenset(), text="Only the changes of these.")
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
    until: str | None,
    tenants: tuple[list[str], ...],
    kinds: frozenset[str],
    lanes: tuple[list[str], ...],
    causes: tuple[list[str], ...],
    configs: bool,
    config: str | None,
    output: str,
) -> Exit:
    """Show what hosttune changed, when, why, and who was behind it. The oldest comes first."""
    is_filtered = (since, until) != (None, None) or bool(lanes or causes or tenants or kinds)
    if [configs, config is not None, is_filtered].count(True) > 1:
        what = "--configs and --config each stand alone"
        raise Refused(what, "the times and the filters are for the list of changes")
    if configs:
        return history_configs.show_all(LiveConfigs(), output)
    if config is not None:
        return history_configs.show_one(LiveConfigs(), config, output)
    journal = Journalctl()
    since, until = since and since.strip(), until and until.strip()
    journal.require_times(since, until)
    notes = [VOLATILE] if journal.is_volatile() else []
    named = (set().union(*lanes), set().union(*causes), kinds, set().union(*tenants))
    events = read_events(journal, Filters(since, until, *named))
    show = history_events.show_json if output == "json" else history_events.show_text
    return show(events, notes)
