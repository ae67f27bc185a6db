"""A limit that a flag or a workflow file states, and the job names that it is for."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from hosttune.errors import BadValue, Place, quoted
from hosttune.quantities import parse_duration

Source = Literal["flag", "workflow", "inferred", "default"]
# The fixed pieces of a name. Anything may stand between one and the next.
Pattern = tuple[str, ...]


class Limit(NamedTuple):
    seconds: float | None  # None if only the forge can work it out
    source: Source
    place: Place | None = None
    spelling: str = ""  # how that file takes a number of minutes


class Rule(NamedTuple):
    pattern: Pattern
    limit: Limit
    workflows: frozenset[str] = frozenset()  # what a listing may call its file
    calls: str = ""  # the file name of the reusable workflow that it runs


def parse_limit(text: str) -> tuple[str, int]:
    name, _, duration = text.rpartition("=")
    if not name.strip():
        raise BadValue(f"{quoted(text)} is not NAME=DURATION", "write, say, test=10m")
    return name.strip(), parse_duration(duration)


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


def best_rules(name: str, rules: Iterable[Rule]) -> list[Rule]:
    """Those that spell out the most of the name."""
    fitting = [rule for rule in rules if _fits(name, rule.pattern)]
    most = max((_weight(rule.pattern) for rule in fitting), default=None)
    return [rule for rule in fitting if _weight(rule.pattern) == most]


def workflow_limits(name: str, workflow: str, rules: Sequence[Rule]) -> list[Limit]:
    """The limits that could be this job's, without two that are equal."""
    own = [rule for rule in rules if workflow in rule.workflows]
    # A name that is one whole expression would fit the jobs of every other workflow.
    found = _through_calls(name, own or [rule for rule in rules if any(rule.pattern)], rules, 4)
    return [*{rule.limit.seconds: rule.limit for rule in reversed(found)}.values()]


def _through_calls(
    name: str, among: Sequence[Rule], rules: Sequence[Rule], depth: int
) -> list[Rule]:
    """A job of a reusable workflow is listed as `caller / job`."""
    caller, slash, rest = name.partition(" / ")
    plain = best_rules(name, (rule for rule in among if not rule.calls))
    if slash and depth and not any(len(rule.pattern) == 1 for rule in plain):
        for call in best_rules(caller, among):
            if call.calls:
                called = [rule for rule in rules if call.calls in rule.workflows]
                return _through_calls(rest, called, rules, depth - 1)
    return plain


def _weight(pattern: Pattern) -> tuple[int, bool]:
    return sum(map(len, pattern)), len(pattern) == 1


def _fits(name: str, pattern: Pattern) -> bool:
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
