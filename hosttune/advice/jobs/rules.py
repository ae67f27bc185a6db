"""A limit that a flag or a workflow file states, and the job names that it is for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from hosttune.advice.jobs.cutoffs import Cutoff
from hosttune.errors import BadValue, Place, quoted
from hosttune.quantities import parse_duration

# The fixed pieces of a name. Anything may stand between one and the next.
Pattern = tuple[str, ...]
Source = Literal["flag", "workflow", "inferred", "default", "forge"]


@lru_cache(maxsize=4096)  # The runs of one job then share one string.
def plain_name(name: str) -> str:
    """Names that look alike are one name, however their spaces and accents were saved."""
    return _plain(name).strip()


def plain_pattern(pattern: Pattern) -> Pattern:
    return tuple(map(_plain, pattern))


def _plain(text: str) -> str:
    return re.sub(r"\s+", " ", unicodedata.normalize("NFC", text))


def fits(name: str, pattern: Pattern) -> bool:
    if len(pattern) == 1:
        return name == pattern[0]
    if not name.startswith(pattern[0]):
        return False
    at = len(pattern[0])
    for piece in pattern[1:-1]:
        if (at := name.find(piece, at)) < 0:
            return False
        at += len(piece)
    return name.endswith(pattern[-1], at)


@dataclass(frozen=True)
class Limit:
    seconds: float | None  # None if only the forge can work it out
    source: Source
    place: Place | None = None
    spelling: str = ""  # how that file takes a number of minutes
    cutoff: Cutoff | None = None
    overruled_seconds: float = 0  # what was stated, where the forge's cutoff comes first


@dataclass(frozen=True)
class Rule:
    pattern: Pattern
    limit: Limit
    workflows: frozenset[str] = frozenset()  # what a listing may call its file
    calls: str = ""  # the file name of the reusable workflow that it runs


class Rules:
    """Filed by how their names start, so that no job is compared with every rule."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.workflows: set[str] = set()
        self._by_start: dict[str, list[tuple[int, Rule]]] = defaultdict(list)
        for index, rule in enumerate(rules):
            pattern, workflows = plain_pattern(rule.pattern), {*map(plain_name, rule.workflows)}
            plain = Rule(pattern, rule.limit, frozenset(workflows), plain_name(rule.calls))
            self._by_start[pattern[0]].append((index, plain))
            self.workflows |= workflows
        self._lengths = {*map(len, self._by_start)}

    def fitting(self, name: str) -> list[Rule]:
        """In the order in which they were given."""
        starts = {name[:length] for length in self._lengths}
        found = [entry for start in starts for entry in self._by_start.get(start, ())]
        return [rule for _, rule in sorted(found) if fits(name, rule.pattern)]


def parse_limit(text: str) -> tuple[str, int]:
    name, _, duration = text.rpartition("=")
    if not name.strip():
        raise BadValue(f"{quoted(text)} is not NAME=DURATION", "write, say, test=10m")
    return plain_name(name), parse_duration(duration)


def flag_rules(name: str, seconds: int) -> list[Rule]:
    pattern = tuple(name.split("*"))
    patterns = [(name,), pattern, *matrix_of(pattern), *parallel_of(pattern)]
    return [Rule(pattern, Limit(seconds, "flag")) for pattern in patterns]


def matrix_of(pattern: Pattern) -> list[Pattern]:
    """`test (3.12, arm)`. GitHub cuts a long name short, so the bracket may stay open."""
    return [(*pattern[:-1], pattern[-1] + " (", "")]


def parallel_of(pattern: Pattern) -> list[Pattern]:
    """GitLab's `test: [3.12, arm]` and `test 2/5`."""
    *start, last = pattern
    counted = [(*start, f"{last} {digit}", "/", "") for digit in "123456789"]
    return [(*start, last + ": [", "]"), *counted]


def closest(rules: list[Rule]) -> list[Rule]:
    """Those that spell out the most of the name."""
    most = max((_weight(rule.pattern) for rule in rules), default=None)
    return [rule for rule in rules if _weight(rule.pattern) == most]


def workflow_limits(name: str, workflow: str, rules: Rules) -> list[Limit]:
    """The limits that could be this job's, without two that are equal."""
    found = _through_calls(name, workflow if workflow in rules.workflows else None, rules, 4)
    return [*{rule.limit.seconds: rule.limit for rule in reversed(found)}.values()]


def _through_calls(name: str, workflow: str | None, rules: Rules, depth: int) -> list[Rule]:
    """A job of a reusable workflow is listed as `caller / job`."""
    caller, slash, rest = name.partition(" / ")
    plain = closest([rule for rule in _in_workflow(name, workflow, rules) if not rule.calls])
    if slash and depth and not any(len(rule.pattern) == 1 for rule in plain):
        for call in closest(_in_workflow(caller, workflow, rules)):
            if call.calls:
                return _through_calls(rest, call.calls, rules, depth - 1)
    return plain


def _in_workflow(name: str, workflow: str | None, rules: Rules) -> list[Rule]:
    if workflow is None:
        # A name that is one whole expression would fit the jobs of every other workflow.
        return [rule for rule in rules.fitting(name) if any(rule.pattern)]
    return [rule for rule in rules.fitting(name) if workflow in rule.workflows]


def _weight(pattern: Pattern) -> tuple[int, bool]:
    return sum(map(len, pattern)), len(pattern) == 1
