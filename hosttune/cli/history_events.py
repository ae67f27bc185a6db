"""The history as text and as JSON. Each entry is printed as it is read, so none is held."""

import json
import sys
import time
from collections.abc import Iterable, Sequence
from tempfile import SpooledTemporaryFile

from hosttune.advice.history.events import Boot, LoggedEvent
from hosttune.change import DRIFT
from hosttune.cli.output import JSON_VERSION, log, log_problems
from hosttune.cli.reports import actor_json, by_json
from hosttune.engine.journal_fields import Event
from hosttune.errors import Exit, Incomplete, Level, printable
from hosttune.ledger import Actor
from hosttune.passes.kills import KILL

_OF_A_CHANGE = ("kind", "target", "setting", "lane", "old", "new", "cause", "phase", "result")
_ACTS_IN_MEMORY_BYTES = 1 << 20


def local_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def show_text(events: Iterable[LoggedEvent | Boot], notes: Sequence[str]) -> Exit:
    is_empty, shown = True, ""
    try:
        for logged in events:
            if isinstance(logged, Boot):
                print(f"{local_time(logged.time)}  {logged.text}")
                shown = ""
                continue
            event = logged.event
            if not event.summary or event.summary != shown:
                text = f"{local_time(logged.time)}  {event.summary or event.text}  {_who(event)}"
                print(printable(text))  # not `say`, which flushes each line
            shown = event.summary
            is_empty &= event.is_act
    finally:
        sys.stdout.flush()
    if is_empty:
        log(Level.NOTICE, "note: the journal holds no such change")
    for note in notes:
        log(Level.NOTICE, f"note: {note}")
    return Exit.OK


def show_json(events: Iterable[LoggedEvent | Boot], notes: Sequence[str]) -> Exit:
    """One whole object, even if the journal fails half way."""
    failures, boots, change_comma, act_comma = [], [], "", ""
    print(f'{{\n  "version": {JSON_VERSION},\n  "config_hash": null,\n  "changes": [', end="")
    with SpooledTemporaryFile(_ACTS_IN_MEMORY_BYTES, "w+") as acts:
        try:
            for logged in events:
                if isinstance(logged, Boot):
                    boots.append(logged._asdict())
                    continue
                row = f"\n    {json.dumps(_as_json(logged))}"
                if logged.event.is_act:
                    acts.write(act_comma + row)
                    act_comma = ","
                else:
                    print(change_comma + row, end="")
                    change_comma = ","
        except Incomplete as error:
            log_problems(error.problems)
            failures.append(str(error))
        print('\n  ],\n  "acts": [', end="")
        acts.seek(0)
        sys.stdout.writelines(acts)
    code = Exit.INCOMPLETE if failures else Exit.OK
    rest = {"boots": boots, "notes": notes, "failures": failures, "exit_code": int(code)}
    print("\n  ]," + json.dumps(rest, indent=2).removeprefix("{"), flush=True)
    return code


def _who(event: Event) -> str:
    runner = event.runner
    run = f"by {runner.user or runner.unit or 'an unknown user'} (hosttune {event.command})"
    if event.setting == KILL:
        return "by the kernel"
    if event.cause != DRIFT:
        return run
    # That a unit healed it goes without saying.
    return f"undone by {_writer(event.writer)}" + (f"; healed {run}" if runner.user else "")


def _writer(actor: Actor) -> str:
    facts = (actor.pid and f"pid {actor.pid}", actor.unit, actor.user and f"user {actor.user}")
    known = ", ".join(fact for fact in (*facts, actor.note) if fact)
    name = actor.command or ("a process" if actor.pid else "an unknown writer")
    return name + (f" ({known})" if known else "")


def _as_json(logged: LoggedEvent) -> dict[str, object]:
    event = logged.event
    what = {name: getattr(event, name) or None for name in _OF_A_CHANGE}
    what |= {"detail": None, "config_hash": event.config_hash or None}
    return {
        "time": logged.time,
        **({"text": event.text, "cause": what["cause"]} if event.is_act else what),
        **by_json(logged.by),
        "command": event.command,
        "run_by": actor_json(event.runner),
    }
