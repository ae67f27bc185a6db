"""The stretches in which a lane waited for memory or disks, or lost a process.

Each is judged by itself, so that a short one does not vanish in the mean of a long window.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from heapq import nlargest
from statistics import median
from typing import NamedTuple, TypeVar

from hosttune.advice.measure.loads import in_turn
from hosttune.advice.measure.model import DISKS, KILLS, WAITS, Interval, Load, Stall

LEAST_SECONDS = 3  # of waiting, in one stretch
APART_SECONDS = 120  # of calm, between two stretches
MOST_STRETCHES = 3  # of the worst, for a lane and a resource
MOST_SUSPECTS = 5  # further stretches, for each possible cause
MOST_INTERVALS = 60  # of one stretch, from which it is told who was busy
SUSPECT_INTERVALS = 6  # the same for a further one; few, since each is a query

Name = TypeVar("Name", bound=Hashable)


class Activity(NamedTuple):
    """Of a lane in each interval. It only ranks the stretches, so any unit will do."""

    moved: Sequence[int]
    held: Sequence[int | None]
    ceiling_hits: Sequence[int | None]


def find_stalls(
    times: Sequence[float],
    spans: Sequence[float],
    amounts: Mapping[tuple[str, str], Sequence[float | None]],
    activity: Mapping[str | None, Activity],
    fetch: Callable[[Sequence[int]], Sequence[Interval]],
) -> Iterator[Stall]:
    """`amounts` are each interval's seconds of waiting, or its kills, by lane and resource."""
    for (lane, resource), known in amounts.items():
        values = [amount or 0.0 for amount in known]
        share, least = (0.0, 1) if resource == KILLS else (WAITS, LEAST_SECONDS)
        bad = [n for n, value in enumerate(values) if value and value >= share * spans[n]]
        totals = [(sum(values[n] for n in each), each) for each in stretches(times, spans, bad)]
        totals = sorted((pair for pair in totals if pair[0] >= least), reverse=True)
        chosen = [
            (each, _worst(each, values, MOST_INTERVALS)) for _, each in totals[:MOST_STRETCHES]
        ]
        if resource != KILLS:  # Any kill is a finding.
            further = [each for _, each in totals[MOST_STRETCHES:]]
            further += (peak for _, each in totals for peak in _peaks(times, spans, values, each))
            chosen += _suspects(further, values, _clues(lane, resource, activity))
        for stretch, indices in chosen:
            total, worst = sum(values[n] for n in stretch), fetch(indices)
            first, last = stretch[0], stretch[-1]
            yield Stall(
                lane=lane,
                resource=resource,
                since=times[first] - spans[first],
                until=times[last],
                amount=total,
                share=min(1.0, total / sum(spans[first : last + 1])),
                stretches=len(totals),
                intervals=worst,
                during=merged(worst),
            )


def _worst(stretch: Sequence[int], values: Sequence[float], most: int) -> list[int]:
    return sorted(stretch, key=values.__getitem__)[-most:]


def _peaks(
    times: Sequence[float], spans: Sequence[float], values: Sequence[float], stretch: Sequence[int]
) -> list[list[int]]:
    """A lane that always waits a little has one long stretch, whose mean hides a short flood."""
    shares = {n: values[n] / spans[n] for n in stretch if spans[n]}
    if len(shares) < 2:
        return []
    usual, peak = median(shares.values()), max(shares.values())
    high = usual + max(WAITS, min(usual, (peak - usual) / 2))
    found = stretches(times, spans, (n for n, share in shares.items() if share >= high))
    return [each for each in found if sum(values[n] for n in each) >= LEAST_SECONDS]


def _clues(
    lane: str, resource: str, activity: Mapping[str | None, Activity]
) -> Iterator[Sequence[float | None]]:
    """For each possible cause, how strongly each interval points to it."""
    own, others = activity[lane], (each for name, each in activity.items() if name != lane)
    if resource == DISKS:
        for other in others:
            pairs = zip(other.moved, own.moved, strict=True)
            # The lane's own bytes may be on another disk, so they only lower the rank.
            yield [theirs > 0 and theirs * theirs / (theirs + abs(ours)) for theirs, ours in pairs]
    else:
        yield own.ceiling_hits
        yield from (other.held for other in others)


def _suspects(
    further: Sequence[list[int]], values: Sequence[float], clues: Iterable[Sequence[float | None]]
) -> list[tuple[list[int], list[int]]]:
    """The stretches most likely to have a cause, worst first, each with its worst intervals."""
    worst = [_worst(each, values, SUSPECT_INTERVALS) for each in further]
    places: set[int] = set()
    for clue in clues if further else ():
        scores = [sum(clue[n] or 0 for n in each) / len(each) for each in worst]
        scored = (place for place, score in enumerate(scores) if score)
        places.update(nlargest(MOST_SUSPECTS, scored, key=scores.__getitem__))
    pairs = [(further[place], worst[place]) for place in sorted(places)]
    return sorted(pairs, key=lambda pair: -sum(values[n] for n in pair[0]))


def stretches(
    times: Sequence[float], spans: Sequence[float], bad: Iterable[int]
) -> list[list[int]]:
    """Groups the intervals that lie close together."""
    found: list[list[int]] = []
    for index in bad:
        if found and abs(times[index] - spans[index] - times[found[-1][-1]]) <= APART_SECONDS:
            found[-1].append(index)
        else:
            found.append([index])
    return found


def merged(intervals: Sequence[Interval]) -> Interval:
    return Interval(
        time=max(interval.time for interval in intervals),
        seconds=sum(interval.seconds for interval in intervals),
        lanes=_by_name(interval.lanes for interval in intervals),
        tenants=_by_name(interval.tenants for interval in intervals),
    )


def _by_name(tables: Iterable[Mapping[Name, Load]]) -> dict[Name, Load]:
    loads: dict[Name, list[Load]] = {}
    for table in tables:
        for name, load in table.items():
            loads.setdefault(name, []).append(load)
    return {name: in_turn(own) for name, own in loads.items()}
