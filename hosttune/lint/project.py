"""Lints a set of files, following variables from one file into another."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple, TypeVar

from hosttune.errors import Place, Problem
from hosttune.lint import limits, settings
from hosttune.lint.expansion import Expander, Value
from hosttune.lint.files import list_files, unreadable
from hosttune.lint.findings import Finding
from hosttune.lint.formats import scan_file
from hosttune.lint.limits import Budget, OverLimit, Skip
from hosttune.lint.scan import Scan, Use, Write
from hosttune.lint.source import Source
from hosttune.lint.text import Text
from hosttune.lint.variables import Scope

_Result = TypeVar("_Result")

_ANSIBLE_VARIABLES = re.compile(r"/(?:defaults|vars|group_vars|host_vars)/")
_KERNEL_FILE = re.compile(r"(?<![\w.])(cpuset\.cpus|scaling_max_freq)(?!\S)")
_CPU_IN_PATH = re.compile(r"/(?:cpu|policy)([^/]+)/(?:cpufreq/)?scaling_max_freq")


class Report(NamedTuple):
    findings: list[Finding]
    unread: list[Problem]
    skipped: list[Skip]


def lint(paths: Iterable[str]) -> Report:
    with limits.enforced():
        project = _Project(paths)
        # The small files go first, so that a huge one cannot use up their time.
        found = {path: project.findings_in(path) for path in sorted(project.files, key=_size)}
    findings: dict[Place, Finding] = {}
    for path in project.files:
        for finding in found[path]:
            findings.setdefault(finding.place, finding)
    return Report(
        [findings[place] for place in sorted(findings)],
        sorted(set(project.unread)),
        sorted(set(project.skipped)),
    )


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0  # Reading it will say what is wrong.


class _Project:
    def __init__(self, paths: Iterable[str]) -> None:
        self.unread: list[Problem] = []
        self.skipped: list[Skip] = []
        self.files = list_files(paths, self.unread, self.skipped)
        self._included: dict[str, tuple[Source, Scope] | None] = {}
        self._budget = Budget(limits.READING_SECONDS)
        self._given_up: set[str] = set()
        self._findings_left = limits.MOST_FINDINGS

    def findings_in(self, path: str) -> list[Finding]:
        """The findings in one file. If a limit stops the work, those found so far are returned."""
        self._budget.earn(limits.SECONDS_PER_FILE)
        found: dict[Place, Finding] = {}
        if scanned := self._attempt(path, lambda: self._scan(path, needs_clue=True)):
            source, scan = scanned
            if scan.uses or scan.writes:
                scan.root.imports += self._imports(source, scan)
                self._attempt(path, lambda: self._collect(source, scan, found))
        return [*found.values()]

    def _attempt(self, path: str, step: Callable[[], _Result]) -> _Result | None:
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

    def _scan(self, path: str, *, needs_clue: bool) -> tuple[Source, Scan] | None:
        source = Source.read(path)
        if source is None or (needs_clue and not settings.has_clue(source.content)):
            return None
        scan = scan_file(path, source.kind, source.content)
        self.skipped += (Skip(path, reason) for reason in scan.limits_met)
        return source, scan

    def _collect(self, source: Source, scan: Scan, found: dict[Place, Finding]) -> None:
        expander = Expander(scan.counters)
        written = (use for write in scan.writes for use in _kernel_writes(write, expander))
        for use in (*scan.uses, *written):
            if source.allows(use.value.start):
                continue
            for finding in self._judge(use, source, expander):
                if finding.place not in found:
                    self._count_finding(finding)
                    found[finding.place] = finding
        self.skipped += (Skip(source.path, reason) for reason in expander.limits_met)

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
            included = self._included.get(value.file)
            home = included[0] if included else source
            if not home.allows(value.offset):
                place, used_at = home.place(value.offset), source.place(use.value.start)
                cpus = use.setting.notation.cpus(value.chars) if capped is None else capped
                yield Finding(place, use.setting, value.chars, value.variable, used_at, cpus)

    def _imports(self, source: Source, scan: Scan) -> Iterator[Scope]:
        by_name = self._by_name if scan.included else {}
        located = self._attempt(
            source.path,
            lambda: [
                self._locate(written, source.path)
                for written in sorted(scan.included)
                if os.path.basename(written) in by_name
            ],
        )
        for path in dict.fromkeys(located or ()):
            if path and (scope := self._variables(path)):
                yield scope
        if "{{" in source.content:
            yield self._ansible_variables

    def _variables(self, path: str) -> Scope | None:
        if path not in self._included:
            self._budget.earn(limits.SECONDS_PER_FILE)
            scanned = self._attempt(path, lambda: self._scan(path, needs_clue=False))
            self._included[path] = (scanned[0], scanned[1].root) if scanned else None
        included = self._included[path]
        return included[1] if included else None

    def _locate(self, written: str, includer: str) -> str | None:
        """Finds an included file: relative to the includer, or else the only file of that name."""
        namesakes = self._by_name.get(os.path.basename(written), {})
        relative = re.sub(r"^.*[$)}][^/]*/", "", written[:1000])
        beside = os.path.abspath(os.path.join(os.path.dirname(includer), relative))
        if beside in namesakes:
            return namesakes[beside]
        if len(namesakes) == 1 and not written.endswith("/.env"):
            return next(iter(namesakes.values()))
        return None

    @cached_property
    def _by_name(self) -> dict[str, dict[str, str]]:
        names: dict[str, dict[str, str]] = {}
        for path in self.files:
            names.setdefault(os.path.basename(path), {})[os.path.abspath(path)] = path
        return names

    @cached_property
    def _ansible_variables(self) -> Scope:
        """The variables in folders such as group_vars, which Ansible loads without any include."""
        merged = Scope("")
        for path in self.files:
            if _ANSIBLE_VARIABLES.search(f"/{path}") and (scope := self._variables(path)):
                for name, assignments in scope.variables.items():
                    merged.variables.setdefault(name, []).extend(assignments)
        return merged


def _literals(use: Use, expander: Expander) -> list[Value]:
    values = expander.values(use.value, use.scope)
    return [value for value in values if use.setting.notation.matches(value.chars)]


def _kernel_writes(write: Write, expander: Expander) -> Iterator[Use]:
    targets = expander.values(write.target, write.scope)
    names = {match[1] for target in targets if (match := _KERNEL_FILE.search(target.chars))}
    if "cpuset.cpus" in names:
        yield Use(settings.CPUSET_FILE, write.content, write.scope)
    elif names:
        yield Use(
            settings.CAP_FILE, write.content, write.scope, _cpus_in(write.target, write.scope)
        )


def _cpus_in(path: Text, scope: Scope) -> Use | None:
    match = _CPU_IN_PATH.search(path.chars[:1000])
    return Use(settings.CAP_FILE_CPUS, path.group(match, 1), scope) if match else None
