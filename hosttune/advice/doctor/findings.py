"""What a check can answer."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from hosttune.errors import Incomplete


@dataclass(frozen=True)
class Finding:
    subject: str
    saw: str
    why: str
    fix: str
    command: str  # for a shell
    reloads: bool = False  # the fix makes systemd reload


@dataclass(frozen=True)
class Note:
    """Something to know that is no fault, and so leaves the exit code alone."""

    text: str


class Skipped(Exception):
    """The check cannot be answered here, and that is no fault."""


# A check yields an Incomplete for one thing that it cannot read, and raises one to give up.
Answers = Iterator[Finding | Note | Incomplete]


def sudo(*words: str) -> str:
    return shlex.join(["sudo", *words])


def systemctl(verb: str, *units: str) -> str:
    dashed = ["--"] if any(unit.startswith("-") for unit in units) else []
    return sudo("systemctl", *verb.split(), *dashed, *units)


def edit(path: str) -> str:
    return shlex.join(["sudoedit", path])
