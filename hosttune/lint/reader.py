"""Reads the files to lint within the limits, and notes which of them were left out."""

import os
import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from hosttune.errors import Problem
from hosttune.lint import limits
from hosttune.lint.clues import has_clue
from hosttune.lint.files import list_files, unreadable
from hosttune.lint.formats import scan_file
from hosttune.lint.kinds import CONFIGS
from hosttune.lint.limits import Budget, OverLimit, Skip
from hosttune.lint.scan import Scan
from hosttune.lint.source import NotRead, Source

_Result = TypeVar("_Result")

_MAY_BE_OWN_CONFIG = re.compile(r"^(?:lanes|gpus):", re.MULTILINE)
_OWN_CONFIG = "it is a hosttune config, where these values belong; `hosttune check` validates it"


class Reader:
    """Each method runs a timed step, so none may be called from inside the step of another."""

    def __init__(self, paths: Iterable[str]) -> None:
        paths = list(paths)
        self.unread: list[Problem] = []
        self.skipped: list[Skip] = []
        self.files = list_files(paths, self.unread, self.skipped)
        self._named = {os.path.abspath(path) for path in paths if not os.path.isdir(path)}
        self._related: dict[str, tuple[Source, Scan] | None] = {}
        self._budget = Budget(limits.READING_SECONDS)
        self._given_up: set[str] = set()

    def attempt(self, path: str, step: Callable[[], _Result]) -> _Result | None:
        if path in self._given_up:
            return None
        try:
            return self._budget.run(step)
        except OSError as error:
            self.unread.append(unreadable(path, error))
        except OverLimit as limit:
            self.skipped.append(Skip(path, limit.reason, limit.incomplete))
        self._given_up.add(path)
        return None

    def source(self, path: str) -> Source | None:
        self._budget.earn(limits.SECONDS_PER_FILE)
        source = self.attempt(path, lambda: Source.read(path))
        if isinstance(source, NotRead):
            self._given_up.add(path)
            self._say_if_named(path, source.reason)
            return None
        return source

    def scan(self, path: str) -> tuple[Source, Scan] | None:
        """Reads a file for its own findings. None if it cannot have any."""
        source = self.source(path)
        scan = source and self.attempt(path, lambda: self._scan_if_needed(source))
        if scan and scan.is_own_config:
            self._say_if_named(path, _OWN_CONFIG)
        return (source, scan) if source and scan else None

    def related(self, path: str) -> tuple[Source, Scan] | None:
        """Reads a file, once, for the variables that it hands to others."""
        if path not in self._related:
            source = self.source(path)
            scan = source and self.attempt(path, lambda: self._scan(source, notes_calls=True))
            self._related[path] = (source, scan) if source and scan else None
        return self._related[path]

    def related_source(self, path: str) -> Source | None:
        """What `related` has read already. This takes no step."""
        related = self._related.get(path)
        return related[0] if related else None

    def _scan_if_needed(self, source: Source) -> Scan | None:
        needed = (
            source.kind in CONFIGS
            or has_clue(source.content)
            or (self._is_named(source.path) and _MAY_BE_OWN_CONFIG.search(source.content))
        )
        return self._scan(source, notes_calls=False) if needed else None

    def _scan(self, source: Source, *, notes_calls: bool) -> Scan:
        scan = scan_file(source.path, source.kind, source.content, notes_calls=notes_calls)
        self.skipped += (Skip(source.path, reason) for reason in scan.limits_met)
        return scan

    def _is_named(self, path: str) -> bool:
        return bool(self._named) and os.path.abspath(path) in self._named

    def _say_if_named(self, path: str, reason: str) -> None:
        if self._is_named(path):
            self.skipped.append(Skip(path, reason, whole=True))
