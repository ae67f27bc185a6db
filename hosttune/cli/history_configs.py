"""The kept configs as text and as JSON."""

import os
from contextlib import suppress

import click

from hosttune.advice.history.configs import SHOWN_HASH, ConfigChange, find, listing, text_of
from hosttune.cli.history_events import local_time
from hosttune.cli.options import fallback_config, open_machine
from hosttune.cli.output import log, print_json, say
from hosttune.config import CONFIG_VARIABLE
from hosttune.config.load import digest_of, read_config
from hosttune.errors import Exit, Level, Refused
from hosttune.machine.live.configs import LiveConfigs


def show_one(store: LiveConfigs, typed: str, output: str) -> Exit:
    kept = find(all_kept := store.list(), typed)
    source = store.read(kept)
    if typed.strip().lower() == "previous":
        _warn_of_unapplied_edit(find(all_kept, "current").digest)
    if output == "json":
        print_json(kept.digest, {"time": kept.time, "text": text_of(source)})
    else:
        click.echo(source, nl=False)
    return Exit.OK


def _warn_of_unapplied_edit(applied: str) -> None:
    """Whoever wants to undo that edit would go back one config too far."""
    path = fallback_config(open_machine(None), os.environ.get(CONFIG_VARIABLE))
    with suppress(Refused):
        if digest_of(read_config(path)) != applied:
            fix = "the config from before that edit is `current`"
            log(Level.WARNING, f"warning: {path} has an edit that was not applied; {fix}")


def show_all(store: LiveConfigs, output: str) -> Exit:
    items = [*listing(store)]
    failures = [item.damage for item in items if item.damage]
    code = Exit.INCOMPLETE if failures else Exit.OK
    if output == "json":
        fields = {"configs": [*map(_as_json, items)], "failures": failures, "exit_code": int(code)}
        print_json(None, fields)
    elif items:
        for item in items:
            if item is not items[0]:
                say()
            _say_config(item)
    else:
        log(Level.NOTICE, "note: no config is kept yet; the first pass that applies one keeps it")
    for failure in failures:
        log(Level.ERROR, f"error: {failure}")
    return code


def _say_config(item: ConfigChange) -> None:
    say(f"{item.kept.digest[:SHOWN_HASH]}  {local_time(item.kept.time)}  {item.name}".rstrip())
    for line in item.diff or [f"({item.note})"]:
        say(f"    {line}".expandtabs().rstrip(" "))


def _as_json(item: ConfigChange) -> dict[str, object]:
    return {
        "hash": item.kept.digest,
        "time": item.kept.time,
        "name": item.name or None,
        "diff": item.diff,
        "note": item.note or None,
    }
