"""A recording is made to be passed around, so it keeps no user's name and no config."""

from collections.abc import Mapping

from hosttune.machine.history import Runner


class NoJournal:
    runner = Runner()

    def send(self, fields: Mapping[str, str]) -> bool:
        return False


class NoConfigs:
    def keep(self, source: bytes, now: float) -> None:
        pass
