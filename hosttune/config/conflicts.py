"""What two parts of one config cannot both have, on any machine."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from hosttune.config import cards, loans
from hosttune.config.model import CAP, FLOOR, INTERRUPTS, Config, LaneConfig, Patch, slice_name
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Place, Problem, quoted
from hosttune.kinds import VMS
from hosttune.quantities import format_frequency


def conflicts(config: Config) -> Iterator[Problem]:
    yield from _claimed_twice(config.lanes)
    yield from overlaps([(lane, lane.cores) for lane in config.lanes], "cores")
    yield from overlaps([(lane, lane.cpus) for lane in config.lanes], "CPUs")
    for key in (VMS, INTERRUPTS):
        yield from _named_twice((lane, lane.value(key) or {}) for lane in config.lanes)
    for patch in config.patches:
        yield from _floors_above_caps(patch)
    yield from cards.conflicts(config)
    yield from loans.conflicts(config.lanes)


def _floors_above_caps(patch: Patch) -> Iterator[Problem]:
    for wants in patch.lanes.values():
        floor, cap = (wants[key].value if key in wants else None for key in (FLOOR, CAP))
        if floor and cap and floor > cap:
            what = f"the floor is above the cap of {format_frequency(cap)}"
            yield Problem(what, f"lower it, or raise {CAP}", wants[FLOOR].place)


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


def _named_twice(names: Iterable[tuple[LaneConfig, Mapping[str, Place]]]) -> Iterator[Problem]:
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
