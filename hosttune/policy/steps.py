"""Each step makes wanted values from wanted values. `STEPS` has their one order."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from hosttune.config.keys import KIND_OF
from hosttune.config.model import Config, GpuKey, Patch, Profile, Slowing, Want, Wants
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.kinds import ALL_KINDS, CONTAINERS, UNITS
from hosttune.layout.model import Lane, Layout
from hosttune.policy.patches import lowered, overridden, patched
from hosttune.settings.table import setting_of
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
    chosen: Mapping[str, int] = field(default_factory=dict)  # by the daemon, for `by_slowing`
    lent: CpuSet = EMPTY  # by the daemon too
    trial: Trial | None = None
    is_paused: bool = False
    unfit: Collection[tuple[str, str]] = ()  # lanes and kinds that the hardware no longer takes
    released: frozenset[str] = frozenset()
    reverts: bool = False

    def profiles(self, for_heat: bool) -> Iterable[Profile]:
        on = (profile for profile in self.config.profiles if profile.name in self.profiles_on)
        return (profile for profile in on if bool(profile.heat) == for_heat)

    @property
    def targets(self) -> dict[str, float]:
        return self.targets_through(ALL_KINDS - self.released)

    def targets_through(self, kinds: Collection[str]) -> dict[str, float]:
        """Those in force that these kinds can hold.

        Here too the later profile wins, and one for heat only lowers.
        """
        wants = {**self.config.targets}
        for profile in self.profiles(for_heat=False):
            wants |= profile.targets
        limits = {name: want.value for name, want in wants.items() if want.value}
        for profile in self.profiles(for_heat=True):
            cooler = ((name, want.value) for name, want in profile.targets.items() if want.value)
            limits |= {name: min(value, limits.get(name, value)) for name, value in cooler}
        usable = [entry for entry in self.config.slowing if entry.kind in kinds]
        return {name: v for name, v in limits.items() if any(e.affects(name) for e in usable)}

    @property
    def slowed(self) -> dict[Slowing, int]:
        """A choice may be older than the config, so it counts only as far as this one allows."""
        slowed, targets = {}, self.targets
        for entry in self.config.slowing:
            if entry.name in self.chosen and any(map(entry.affects, targets)):
                lowest = entry.down_to.value if isinstance(entry.down_to.value, int) else 0
                slowed[entry] = max(self.chosen[entry.name], lowest)
        return slowed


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
    """It only lowers, and no step after it raises anything."""
    for profile in inputs.profiles(for_heat=True):
        layout = patched(layout, profile.patch, inputs.cards, lowered)
    return layout


def targets(layout: Layout, inputs: Inputs) -> Layout:
    """The caps that `controller.py` has chosen. They are heat protection, and only lower too."""
    steps: dict[str, str] = {}
    for entry, value in inputs.slowed.items():
        setting, want = setting_of(entry.key), Want(value, entry.place)
        cards = {
            key: [c for c in inputs.cards.get(key, ()) if not setting.for_card(want, c).is_unknown]
            for key in entry.cards
        }
        layout = patched(layout, entry.patch(value), cards, lowered)
        steps[entry.kind] = (
            f"{steps.get(entry.kind, '')}{inputs.config.slowing.index(entry)}:{value},"
        )
    return replace(layout, steps=steps)


def loans(layout: Layout, inputs: Inputs) -> Layout:
    """The cores that `lending.py` has chosen. The lender keeps them too."""
    if not inputs.lent:
        return layout
    lanes = (replace(ln, borrowed=inputs.lent & layout.borrowable(ln.name)) for ln in layout.lanes)
    return replace(layout, lanes=tuple(lanes), lent=inputs.lent)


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
        steps={kind: mark for kind, mark in layout.steps.items() if kind not in kinds},
        released=kinds,
        unreleased_lanes=layout.lanes,
    )


def a_revert(layout: Layout, inputs: Inputs) -> Layout:
    """It releases every kind, but back to what was found."""
    return replace(layout, reverts=inputs.reverts)


STEPS = (
    the_config,
    profiles,
    a_sweep,
    a_pause,
    heat,
    targets,
    loans,
    changed_hardware,
    a_release,
    a_revert,
)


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
