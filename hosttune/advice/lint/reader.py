"""Reads the files to lint within the limits, and notes which of them were left out."""

import os
import re
from collections.abc import Sequence

from hosttune.advice.lint.files import list_files
from hosttune.advice.lint.formats import scan_file
from hosttune.advice.lint.kinds import CONFIGS
from hosttune.advice.lint.limits import LeftOut, Skip, require_few_tokens
from hosttune.advice.lint.scan import Scan
from hosttune.advice.lint.source import Source, read_source
from hosttune.advice.lint.tables import may_name_setting

_MAY_BE_OWN_CONFIG = re.compile(r"^(?:lanes|gpus):", re.MULTILINE)
_OWN_CONFIG = "it is a hosttune config, where these values belong; `hosttune check` validates it"


class Reader:
    def __init__(self, paths: Sequence[str], left_out: LeftOut) -> None:
        self.files = list_files(paths, left_out)
        self._left_out = left_out
        self._named = {os.path.abspath(path) for path in paths}
        self._related: dict[str, tuple[Source, Scan] | None] = {}

    def source(self, path: str) -> Source | None:
        source = self._left_out.attempt(path, lambda: read_source(path))
        if isinstance(source, Skip):
            self._note_if_named(source)
            return None
        return source

    def scan(self, path: str) -> tuple[Source, Scan] | None:
        """Reads a file for its own findings. None if it cannot have any."""
        source = self.source(path)
        scan = source and self._left_out.attempt(path, lambda: self._scan_if_needed(source))
        if scan and scan.is_own_config:
            self._note_if_named(Skip(path, _OWN_CONFIG, incomplete=False))
        return (source, scan) if source and scan else None

    def related(self, path: str) -> tuple[Source, Scan] | None:
        """Reads a file, once, for the variables that it hands to others."""
        if path not in self._related:
            source = self.source(path)
            scan = source and self._left_out.attempt(
                path, lambda: self._scan(source, notes_calls=True)
            )
            self._related[path] = (source, scan) if source and scan else None
        return self._related[path]

    def related_source(self, path: str) -> Source | None:
        """What `related` has read already. This takes no step."""
        related = self._related.get(path)
        return related[0] if related else None

    def _scan_if_needed(self, source: Source) -> Scan | None:
        needed = (
            source.kind in CONFIGS
            or may_name_setting(source.content)
            or (self._is_named(source.path) and _MAY_BE_OWN_CONFIG.search(source.content))
        )
        return self._scan(source, notes_calls=False) if needed else None

    def _scan(self, source: Source, *, notes_calls: bool) -> Scan:
        require_few_tokens(source.content)
        scan = scan_file(source.path, source.kind, source.content, notes_calls=notes_calls)
        self._left_out.skipped.update(Skip(source.path, reason) for reason in scan.limits_met)
        return scan

    def _is_named(self, path: str) -> bool:
        return os.path.abspath(path) in self._named

    def _note_if_named(self, skip: Skip) -> None:
        if self._is_named(skip.path):
            self._left_out.skipped.add(skip)
