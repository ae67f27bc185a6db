"""Prints hosttune(8), from the commands' own help and the config's schema."""

import inspect
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from importlib.resources import files

import click

from hosttune import __version__
from hosttune.cli.main import GROUPS, cli
from hosttune.config import DEFAULT_CONFIG

Rows = Iterable[tuple[str, str]]

DESCRIPTION = f"""\
{DEFAULT_CONFIG} divides the CPU into lanes, which are named groups of cores. It says
which containers and systemd units run in each lane, how fast its cores may run, and how much power
each GPU may draw. There is no default config.

A pass compares the host with that file, writes what differs, and reads it back. Drift is a setting
that something else has undone. In an emergency, `hosttune revert` takes every setting away.

Options follow the command. Results go to standard output, and logs to standard error."""

KEY_GROUPS = {
    "lane": "A lane",
    "selector": "A selector, in cores",
    "rule": "A container rule",
    "gpu": "A GPU",
    "keep_below": "The targets, in keep_below",
    "slowing": "An entry of by_slowing",
}
TABLES = {
    "UNITS": {
        "hosttune-early.service": "Sets limits and pins at boot, before services and containers.",
        "hosttune.service": "One pass: at boot, after a resume, and for the timer.",
        "hosttune.timer": "Starts hosttune.service every two minutes.",
        "hosttune-daemon.service": "Runs a pass every 30 seconds, and as containers start.",
    },
    "EXIT STATUS": {
        "0": "Fine. Also apply after healing, with --dry-run, and while paused.",
        "1": "Drift or findings. Also check while paused.",
        "2": "Refused, and nothing changed: a bad config, bad usage or an unknown lane.",
        "3": "Incomplete: something could not be read or set. It outranks 1.",
        "125": "A failure of run itself. Otherwise run passes on its command's status.",
        "130": "Interrupted.",
    },
    "ENVIRONMENT": {
        "HOSTTUNE_CONFIG": "The config, unless -c names one.",
        "DOCKER_HOST": "The unix:// socket of Docker or Podman. Unset, it is that of the units.",
        "HOSTTUNE_GPU_SECONDS": "How long to wait for NVIDIA's driver and for each card.",
        "VISUAL, EDITOR": "The editor for hosttune edit, with any arguments. No shell reads it.",
        "NO_COLOR": "Turns colour off.",
    },
    "FILES": {
        DEFAULT_CONFIG: "The config. Change it with hosttune edit.",
        "/etc/default/hosttune": "Optional environment variables for the units.",
        "/var/lib/hosttune/ledger.json": "What hosttune has set, and what it found before.",
        "/var/lib/hosttune/usage.db": "A week of samples, for hosttune measure --since.",
        "/run/hosttune": "The lock and any pause.",
        "/usr/share/hosttune/schema.json": "The config's JSON Schema, for editors.",
        "/usr/share/doc/hosttune": "The manual and example configs.",
    },
}


def page() -> Iterator[str]:
    day = time.strftime("%F", time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH") or time.time())))
    yield f'.TH HOSTTUNE 8 {day} "hosttune {__version__}" "System Administration"'
    yield from (".nh", ".ad l", ".SH NAME", r"hosttune \- divide a host's CPU into lanes")
    yield from (".SH SYNOPSIS", r"\fBhosttune\fR \fICOMMAND\fR [\fIOPTIONS\fR]")
    yield from (".SH DESCRIPTION", paragraphs(DESCRIPTION))
    top = click.Context(cli, info_name="hosttune", **cli.context_settings)
    yield from table(options(top))
    for title, names in GROUPS.items():
        yield f".SH COMMANDS: {title.upper()}"
        yield from commands(cli, names, top)
    yield from config_keys()
    for title, rows in TABLES.items():
        yield f".SH {title}"
        yield from table(rows.items())
    yield from (".SH SEE ALSO", r"\fBcpuset\fR(7), \fBsystemd.resource\-control\fR(5)")


def commands(
    group: click.Group, names: Iterable[str], parent: click.Context, *words: str
) -> Iterator[str]:
    for name in names:
        command = group.get_command(parent, name)
        assert command, name
        context = click.Context(command, parent, name)
        yield f".SS {escaped(' '.join([*words, name, *command.collect_usage_pieces(context)]))}"
        yield paragraphs(inspect.cleandoc(command.help or ""))
        yield from table(row for row in options(context) if "--help" not in row[0])
        if isinstance(command, click.Group):
            yield from commands(command, command.list_commands(context), context, *words, name)


def options(context: click.Context) -> Rows:
    parameters = context.command.get_params(context)
    rows = (item.get_help_record(context) for item in parameters if isinstance(item, click.Option))
    return filter(None, rows)


def config_keys() -> Iterator[str]:
    schema = json.loads(files("hosttune.config").joinpath("schema.json").read_bytes())
    groups = {"The top level": schema} | {t: schema["$defs"][n] for n, t in KEY_GROUPS.items()}
    yield ".SH CONFIGURATION"
    for title, group in groups.items():
        yield f".SS {title}"
        yield from table((key, about["description"]) for key, about in group["properties"].items())


def table(rows: Rows) -> Iterator[str]:
    for term, meaning in rows:
        yield from (".TP", rf"\fB{escaped(term)}\fR", escaped(meaning))


def paragraphs(text: str) -> str:
    # click keeps the lines of a paragraph that begins with \b.
    return "\n.PP\n".join(
        f".nf\n{escaped(part[2:])}\n.fi" if part.startswith("\b\n") else escaped(part)
        for part in text.split("\n\n")
    )


def escaped(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace('"', r"\(dq")
    text = re.sub(r"`([^`]+)`", r"\\fB\1\\fR", text)
    text = re.sub(r"[^\x00-\x7f]", lambda match: rf"\[u{ord(match[0]):04X}]", text)
    return re.sub(r"^(?=[.'])", r"\\&", text, flags=re.MULTILINE)


if __name__ == "__main__":
    print("\n".join(page()))
