"""The lazy table of the settings. A kind's folder is imported only once something names it."""

import pkgutil
from collections.abc import Collection
from functools import cache
from importlib import import_module

from hosttune.config.keys import KIND_OF
from hosttune.kinds import TABLE
from hosttune.ledger import Key
from hosttune.settings.base import AnySetting


@cache
def settings_of(kind: str) -> list[type[AnySetting]]:
    """A file declares its settings in `SETTINGS`. They are planned and written by their turns."""
    folder = import_module(f"hosttune.settings.{TABLE[kind].folder}")
    files = pkgutil.iter_modules(folder.__path__, f"{folder.__name__}.")
    found = (each for file in files for each in getattr(import_module(file.name), "SETTINGS", ()))
    return sorted((each for each in found if each.kind == kind), key=lambda each: each.turn)


def all_settings(kinds: Collection[str]) -> list[type[AnySetting]]:
    names = sorted(TABLE.keys() & {*kinds}, key=lambda name: TABLE[name].turn)
    return [setting for name in names for setting in settings_of(name)]


def setting_of(key: str) -> type[AnySetting]:
    """By a key of the config."""
    return next(each for each in settings_of(KIND_OF[key]) if key in each.names)


def owner_of(key: Key) -> type[AnySetting] | None:
    """By a key of the ledger, which a later release may have written."""
    settings = settings_of(key.kind) if key.kind in TABLE else ()
    return next((each for each in settings if each.owns(key)), None)
