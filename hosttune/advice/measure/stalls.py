"""The stretches in which a lane waited for memory or disks, or lost a process.

Each is judged by itself, so that a short one does not vanish in the mean of a long window.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from hosttune.advice.measure.loads import in_turn
from hosttune.advice.measure.model import KILLS, WAITS, Interval, Load, Stall

LEAST_SECONDS = 3  # of waiting, in one stretch
APART_SECONDS = 120  # of calm, between two stretches
MOST_STRETCHES = 3  # for a lane and a resource
MOST_INTERVALS = 60  # of one stretch, from which it is told who was busy

Name = TypeVar("Name", bound=Hashable)


def find_stalls(
    times: Sequence[float],
    spans: Sequence[float],
    amounts: Mapping[tuple[str, str], Sequence[float | None]],
    fetch: Callable[[Sequence[int]], Sequence[Interval]],
) -> Iterator[Stall]:
    """`amounts` are each interval's seconds of waiting, or its kills, by lane and resource."""
    for (lane, resource), known in amounts.items():
        values = [amount or 0.0 for amount in known]
        share, least = (0.0, 1) if resource == KILLS else (WAITS, LEAST_SECONDS)
        bad = [n for n, value in enumerate(values) if value and value >= share * spans[n]]
        totals = [(sum(values[n] for n in each), each) for each in stretches(times, spans, bad)]
        totals = sorted((pair for pair in totals if pair[0] >= least), reverse=True)
        for total, stretch in totals[:MOST_STRETCHES]:
            worst = fetch(sorted(stretch, key=values.__getitem__)[-MOST_INTERVALS:])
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
