"""Lints a set of files, following variables from one file into another."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hosttune.errors import Place, Problem
from hosttune.lint import limits, writes
from hosttune.lint.expansion import Expander, Value
from hosttune.lint.findings import Finding
from hosttune.lint.kinds import Kind
from hosttune.lint.limits import OverLimit, Skip
from hosttune.lint.links import Links
from hosttune.lint.reader import Reader
from hosttune.lint.scan import Scan, Use
from hosttune.lint.source import Source

_CALLED = (Kind.SHELL, Kind.MAKE, Kind.YAML)
_NAMED_VARIABLE = re.compile(r"\$(?:\{|\(\( *)?[A-Za-z_]|\$\(\w+\)")


class Report(NamedTuple):
    findings: list[Finding]
    unread: list[Problem]
    skipped: list[Skip]


def lint(paths: Iterable[str]) -> Report:
    with limits.enforced():
        reader = Reader(paths)
        project = _Project(reader)
        # The small files go first, so that a huge one cannot use up their time.
        found = {path: project.findings_in(path) for path in sorted(reader.files, key=_size)}
    findings: dict[Place, Finding] = {}
    for path in reader.files:
        for finding in found[path]:
            findings.setdefault(finding.place, finding)
    return Report(
        [findings[place] for place in sorted(findings)],
        sorted(set(reader.unread)),
        sorted(set(reader.skipped)),
    )


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0  # Reading it will say what is wrong.


class _Project:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._links = reader, Links(reader)
        self._findings_left = limits.MOST_FINDINGS

    def findings_in(self, path: str) -> list[Finding]:
        """The findings in one file. If a limit stops the work, those found so far are returned."""
        found: dict[Place, Finding] = {}
        if scanned := self._reader.scan(path):
            source, scan = scanned
            if scan.uses or scan.writes:
                scan.root.imports += self._links.imports(source, scan)
                if source.kind in _CALLED and _takes_variables(scan):
                    scan.root.callers = self._links.callers(path)
                self._reader.attempt(path, lambda: self._collect(source, scan, found))
        return [*found.values()]

    def _collect(self, source: Source, scan: Scan, found: dict[Place, Finding]) -> None:
        expander = Expander()
        written = (use for write in scan.writes for use in writes.uses_by(write, expander))
        for use in (*scan.uses, *written):
            if source.allows(use.value.start):
                continue
            for finding in self._judge(use, source, expander):
                if finding.place not in found:
                    self._count_finding(finding)
                    found[finding.place] = finding
        self._reader.skipped += (Skip(source.path, reason) for reason in expander.limits_met)

    def _count_finding(self, finding: Finding) -> None:
        """Counts a finding against the limit.

        A long one counts as several, as it is slow to print.
        """
        if self._findings_left <= 0:
            raise OverLimit("there are too many findings to list")
        self._findings_left -= 1 + len(finding.value) // 1000 + len(str(finding.cpus)) // 50

    def _judge(self, use: Use, source: Source, expander: Expander) -> Iterator[Finding]:
        literals = _literals(use, expander)
        cpu_lists = _literals(use.capped_cpus, expander) if use.capped_cpus else []
        capped = (
            use.capped_cpus.setting.notation.cpus(cpu_lists[0].chars)
            if use.capped_cpus and cpu_lists
            else None
        )
        if use.capped_cpus and not literals:
            use, literals, capped = use.capped_cpus, cpu_lists, None
        for value in literals:
            home = self._reader.related_source(value.file) or source
            if not home.allows(value.offset):
                place, used_at = home.place(value.offset), source.place(use.value.start)
                cpus = use.setting.notation.cpus(value.chars) if capped is None else capped
                timed = source.is_timed_job(use.value.start)
                yield Finding(place, use.setting, value.chars, value.variable, used_at, cpus, timed)


def _takes_variables(scan: Scan) -> bool:
    """Finding a script's callers costs a search of every file, so most scripts are spared it."""
    values = [use.value for use in scan.uses] + [write.content for write in scan.writes]
    values += (use.capped_cpus.value for use in scan.uses if use.capped_cpus)
    return any(_NAMED_VARIABLE.search(value.chars) for value in values)


def _literals(use: Use, expander: Expander) -> list[Value]:
    notation = use.setting.notation
    return [
        value
        for value in expander.values(use.value, use.scope)
        if notation.matches(value.chars)
        and not (value.one_by_one and notation.lone_number_is_count)
    ]
