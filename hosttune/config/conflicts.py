"""What two parts of one config cannot both have, on any machine."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from hosttune.config.model import Config, LaneConfig, slice_name
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Place, Problem, quoted
from hosttune.kinds import load_all


def conflicts(config: Config) -> Iterator[Problem]:
    yield from _claimed_twice(config.lanes)
    yield from overlaps([(lane, lane.cores) for lane in config.lanes], "cores")
    yield from overlaps([(lane, lane.cpus) for lane in config.lanes], "CPUs")
    for kind in load_all(config.kinds):
        yield from kind.conflicts(config)
    for profile in config.profiles:
        for kind in load_all(profile.kinds):
            yield from kind.conflicts(profile.over(config))


def overlaps(claims: Sequence[tuple[LaneConfig, CpuSet]], noun: str) -> Iterator[Problem]:
    taken = EMPTY
    owners: list[tuple[LaneConfig, CpuSet]] = []
    for lane, numbers in claims:
        if numbers & taken:
            other, theirs = next(owner for owner in owners if owner[1] & numbers)
            what = f"the lane overlaps lane {other.name} on {noun} {numbers & theirs}"
            yield Problem(what, "give each core to one lane", lane.extent_place)
        if numbers - taken:
            owners.append((lane, numbers))
            taken |= numbers


def named_twice(names: Iterable[tuple[LaneConfig, Mapping[str, Place]]]) -> Iterator[Problem]:
    """For a kind's own lists of names."""
    owners: dict[str, str] = {}
    for lane, places in names:
        for name, place in places.items():
            if (owner := owners.setdefault(name, lane.name)) != lane.name:
                what = f"{quoted(name)} already belongs to lane {owner}"
                yield Problem(what, "keep it in one lane", place)


def _claimed_twice(lanes: Sequence[LaneConfig]) -> Iterator[Problem]:
    owners: dict[object, str] = {}
    # Former names come last, so that it is they that are refused, and not a lane that has the name.
    for claims_of in (_claims, _former_slices):
        for lane in lanes:
            for claim, name, place, fix in claims_of(lane):
                owner = owners.setdefault(claim, lane.name)
                if owner != lane.name:
                    yield Problem(f"{name} already belongs to lane {owner}", fix, place)


def _former_slices(lane: LaneConfig) -> Iterator[tuple[object, str, Place, str]]:
    for name, place in lane.former_names.items():
        yield slice_name(name), slice_name(name), place, "a name can stand for only one lane"


def _claims(lane: LaneConfig) -> Iterator[tuple[object, str, Place, str]]:
    keep_one = "keep it in one lane"
    own_slice = slice_name(lane.name)
    yield own_slice, own_slice, lane.places[""], "rename one: - and _ give the same slice"
    if lane.rest:
        yield "rest", "rest", lane.extent_place, "give this lane a list or a count"
    if lane.other_containers:
        yield "others", "other_containers", lane.places["other_containers"], keep_one
    for rule, place in lane.containers.items():
        yield rule, f"the rule {quoted(str(rule))}", place, keep_one
    for unit, place in lane.units.items():
        yield unit, unit, place, keep_one
