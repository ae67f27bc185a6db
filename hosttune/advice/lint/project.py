"""Lints a set of files, following variables from one file into another."""

import re
from collections.abc import Iterator, Sequence

from hosttune.advice.lint import limits, notations, settings
from hosttune.advice.lint.expansion import UNKNOWN, Expander, Value
from hosttune.advice.lint.findings import Finding
from hosttune.advice.lint.kinds import Kind
from hosttune.advice.lint.limits import LeftOut, OverLimit, Skip
from hosttune.advice.lint.links import Links
from hosttune.advice.lint.reader import Reader
from hosttune.advice.lint.scan import Scan, Use, Write
from hosttune.advice.lint.settings import Setting
from hosttune.advice.lint.source import Source
from hosttune.advice.lint.tables import KERNEL_FILES
from hosttune.advice.lint.variables import FOLDER
from hosttune.errors import Place

_CALLED = (Kind.SHELL, Kind.MAKE, Kind.YAML)
_NAMED_VARIABLE = re.compile(r"\$(?:\{|\(\( *)?[A-Za-z_]|\$\(\w+\)")
_FILE_NAMES = tuple(file.setting.name for file in KERNEL_FILES)
_CPU_IN_PATH = re.compile(r"/(?:cpu|policy)([^/]+)/(?:cpufreq/)?(?=\w+$)")
_CPUS_OF_CAP = Setting("the path of scaling_max_freq", notations.LIST_IN_PATH, settings.CAP)


def lint(paths: Sequence[str]) -> tuple[list[Finding], LeftOut]:
    left_out = LeftOut()
    reader = Reader(paths, left_out)
    project = _Project(reader, left_out)
    findings: dict[Place, Finding] = {}
    for path in reader.files:
        for finding in project.findings_in(path):
            findings.setdefault(finding.place, finding)
    return sorted(findings.values(), key=lambda finding: finding.place), left_out


class _Project:
    def __init__(self, reader: Reader, left_out: LeftOut) -> None:
        self._reader, self._left_out = reader, left_out
        self._links = Links(reader, left_out)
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
                self._left_out.attempt(path, lambda: self._collect(source, scan, found))
        return [*found.values()]

    def _collect(self, source: Source, scan: Scan, found: dict[Place, Finding]) -> None:
        expander = Expander()
        written = (use for write in scan.writes for use in _uses_by(write, expander))
        for use in (*scan.uses, *written):
            if source.allows(use.value.start):
                continue
            for finding in self._judge(use, source, expander):
                if finding.place not in found:
                    self._count_finding(finding)
                    found[finding.place] = finding
        self._left_out.skipped.update(Skip(source.path, reason) for reason in expander.limits_met)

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


def _uses_by(write: Write, expander: Expander) -> Iterator[Use]:
    """What a write to one of the kernel's files sets."""
    targets = expander.values(write.target, write.scope)
    paths = [path for target in targets for path in target.chars.split()]
    paths = [path.removeprefix("./") for path in paths if path.endswith(_FILE_NAMES)]
    if relative := [path for path in paths if not path.startswith(("/", UNKNOWN))]:
        paths += (f"{folder}/{path}" for folder in _folders(write, expander) for path in relative)
    for file in KERNEL_FILES:
        setting = file.setting
        pattern = rf"{file.folder}(?<![\w.-]){re.escape(setting.name)}$"
        if not any(path.endswith(setting.name) and re.search(pattern, path) for path in paths):
            continue
        if file.part:
            if match := re.search(file.part, write.content.chars):
                yield Use(setting, write.content.group(match, 1), write.scope)
        elif setting.notation is notations.FREQUENCY:
            yield Use(setting, write.content, write.scope, _cpus_in_path(write))
        else:
            yield Use(setting, write.content, write.scope)


def _folders(write: Write, expander: Expander) -> Iterator[str]:
    """Where the script's last `cd` leads, if that is spelled out."""
    if change := next(write.scope.lookup(FOLDER, write.target.start), None):
        folders = expander.values(change.value, change.scope)
        yield from (folder.chars.rstrip("/") for folder in folders)


def _cpus_in_path(write: Write) -> Use | None:
    match = _CPU_IN_PATH.search(write.target.chars[:1000])
    return Use(_CPUS_OF_CAP, write.target.group(match, 1), write.scope) if match else None
