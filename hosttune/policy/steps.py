"""Each step makes wanted values from wanted values. `STEPS` has their one order."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from hosttune.config.keys import KIND_OF
from hosttune.config.model import Config, GpuKey, Patch, Profile, Wants
from hosttune.kinds import CONTAINERS, UNITS
from hosttune.layout.model import Lane, Layout
from hosttune.policy.patches import lowered, overridden, patched
from hosttune.topology import Card


@dataclass(frozen=True)
class Trial:
    """One step of a sweep."""

    name: str
    patch: Patch
    profiles_on: Collection[str]  # as when the sweep began, or its steps could not be compared


@dataclass(frozen=True)
class Inputs:
    """The config, and all else that bears on what is wanted."""

    config: Config
    profiles_on: Collection[str] = ()  # by the clock, the sensors and the switches by hand
    cards: Mapping[GpuKey, Sequence[Card]] = field(default_factory=dict)  # that each key names
    trial: Trial | None = None
    is_paused: bool = False
    unfit: Collection[tuple[str, str]] = ()  # lanes and kinds that the hardware no longer takes
    released: frozenset[str] = frozenset()
    reverts: bool = False

    def profiles(self, for_heat: bool) -> Iterable[Profile]:
        on = (profile for profile in self.config.profiles if profile.name in self.profiles_on)
        return (profile for profile in on if bool(profile.heat) == for_heat)


def the_config(layout: Layout, inputs: Inputs) -> Layout:
    return patched(layout, inputs.config.patch, inputs.cards, overridden)


def profiles(layout: Layout, inputs: Inputs) -> Layout:
    """The later one in the file wins. The marks let a pass tell a switch from an edit."""
    for profile in inputs.profiles(for_heat=False):
        layout = patched(layout, profile.patch, inputs.cards, overridden)
    marks: dict[str, int] = {}
    for number, profile in enumerate(inputs.config.profiles):
        for kind in profile.kinds if profile.name in inputs.profiles_on else ():
            marks[kind] = marks.get(kind, 0) | 1 << number
    return replace(layout, switches={kind: f"{mark:x}" for kind, mark in marks.items()})


def a_sweep(layout: Layout, inputs: Inputs) -> Layout:
    """With a digest of its own, a step and the way back from it count as edits."""
    if not inputs.trial:
        return layout
    layout = patched(layout, inputs.trial.patch, inputs.cards, overridden)
    return replace(layout, digest=f"{layout.digest} sweep {inputs.trial.name}")


def a_pause(layout: Layout, inputs: Inputs) -> Layout:
    """Only what heat asks for is set during one."""
    if not inputs.is_paused:
        return layout
    lanes = (replace(lane, settings={}) for lane in layout.lanes)
    return replace(layout, lanes=tuple(lanes), cards={})


def heat(layout: Layout, inputs: Inputs) -> Layout:
    """It only lowers, and no step after it wants anything."""
    for profile in inputs.profiles(for_heat=True):
        layout = patched(layout, profile.patch, inputs.cards, lowered)
    return layout


def changed_hardware(layout: Layout, inputs: Inputs) -> Layout:
    def fitting(lane: Lane) -> Wants:
        return _without(lane.settings, [kind for name, kind in inputs.unfit if name == lane.name])

    return replace(layout, lanes=tuple(replace(ln, settings=fitting(ln)) for ln in layout.lanes))


def a_release(layout: Layout, inputs: Inputs) -> Layout:
    """What nothing wants is lifted."""
    if not (kinds := inputs.released):
        return layout
    return replace(
        layout,
        lanes=tuple(_released(lane, kinds) for lane in layout.lanes),
        cards={label: _without(wants, kinds) for label, wants in layout.cards.items()},
        absent=tuple(absence for absence in layout.absent if absence.kinds - kinds),
        switches={kind: mark for kind, mark in layout.switches.items() if kind not in kinds},
        released=kinds,
        unreleased_lanes=layout.lanes,
    )


def a_revert(layout: Layout, inputs: Inputs) -> Layout:
    """It releases every kind, but back to what was found."""
    return replace(layout, reverts=inputs.reverts)


STEPS = (the_config, profiles, a_sweep, a_pause, heat, changed_hardware, a_release, a_revert)


def wanted(layout: Layout, inputs: Inputs) -> Layout:
    """`layout` has the lanes in their places, and wants nothing yet."""
    for step in STEPS:
        layout = step(layout, inputs)
    return layout


def _released(lane: Lane, kinds: Collection[str]) -> Lane:
    lane = replace(lane, settings=_without(lane.settings, kinds))
    if CONTAINERS in kinds:
        lane = replace(lane, containers=(), other_containers=False)
    return replace(lane, units=(), unit_globs=()) if UNITS in kinds else lane


def _without(wants: Wants, kinds: Collection[str]) -> Wants:
    return {key: want for key, want in wants.items() if KIND_OF[key] not in kinds}
