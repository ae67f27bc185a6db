"""The ports to a host's past: its journal, and the configs that were applied to it."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from hosttune.ledger import Actor


class Runner(NamedTuple):
    """This run of hosttune."""

    command: str = ""  # such as apply
    actor: Actor = Actor()
    logs_to_journal: bool = False  # as in a unit, where a log line is an entry by itself


class Journal(Protocol):
    @property
    def runner(self) -> Runner: ...

    def send(self, fields: Mapping[str, str]) -> bool:
        """False if the entry is lost. A journal that stops taking entries raises, but only once."""


class Configs(Protocol):
    def keep(self, source: bytes, now: float) -> None:
        """Makes this the latest of the kept configs. The caller holds the lock."""
