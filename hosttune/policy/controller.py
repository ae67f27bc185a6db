"""The controller for one target: from its state and a reading, to its next state and its caps.

It lowers at every reading that is too high. It climbs only now and then, and only from below a
band under the target, so that it comes to rest inside that band.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from hosttune.policy.blame import Blame
from hosttune.policy.dials import Caps, Dial, Work

OUT_OF_REACH_SECONDS = 60
CLIMB_SECONDS = 10

# A change is a share of the cap. One percent of a CPU's clock is worth about two degrees.
_FALL_BY_DEGREE_SECOND = 0.0012
_CLIMB_BY_DEGREE = 0.002
_LARGEST_FALL, _LARGEST_CLIMB = 0.3, 0.05

# A band is counted in degrees. For a budget, this share of it counts as one.
_DEGREE_OF_BUDGET = 0.006
_NARROWEST_BAND, _WIDEST_BAND, _WIDEST_BAND_OF_TABLE = 2.0, 7.0, 40.0
_BAND_HALF_LIFE_SECONDS = 3600
_AFTERMATH_SECONDS = 90  # for this long, a reading that is too high is put down to the last climb


@dataclass(frozen=True)
class Limit:
    """A target, with what may be slowed for it."""

    value: float
    dials: Sequence[Dial]  # in the order of `by_slowing`
    is_power: bool = False
    has_other_sources: bool = False  # the reading may follow something that no dial slows

    @property
    def degree(self) -> float:
        return self.value * _DEGREE_OF_BUDGET if self.is_power else 1.0


@dataclass(frozen=True)
class Sample:
    reading: float
    work: Mapping[str, Work]  # by dial, for those that are not idle
    seconds: float  # since the last sample
    may_raise: bool = True


@dataclass(frozen=True)
class State:
    caps: Caps = field(default_factory=dict)
    loads: Mapping[str, float] = field(default_factory=dict)  # under which each was last lowered
    readings: tuple[float, ...] = ()  # the last three
    band: float = _NARROWEST_BAND
    falls: int = 0  # in a row
    busy_seconds: float = 0.0  # since the last climb or fall
    peak: float = 0.0  # of the readings in those seconds
    climbed_from: float = 0.0  # how far under the limit it was before the last climb
    since_climb: float = _AFTERMATH_SECONDS
    stuck_seconds: float = 0.0  # too high, with nothing left to slow
    is_out_of_reach: bool = False
    blame: Blame | None = None


def advance(state: State, limit: Limit, sample: Sample) -> State:
    readings = (*state.readings[-2:], sample.reading)
    decay = 0.5 ** (sample.seconds / _BAND_HALF_LIFE_SECONDS)
    state = replace(
        state,
        readings=readings,
        band=max(_NARROWEST_BAND, state.band * decay),
        since_climb=state.since_climb + sample.seconds,
    )
    # A hot spot makes a temperature spike for a moment. Power is a mean already.
    median = sorted(readings)[(len(readings) - 1) // 2]
    level = sample.reading if limit.is_power else median
    if level > limit.value:
        return _too_high(replace(state, busy_seconds=0.0, peak=0.0), limit, sample, level)
    calm = replace(state, falls=0, stuck_seconds=0.0, is_out_of_reach=False, blame=None)
    return _low_enough(calm, limit, sample)


def _too_high(state: State, limit: Limit, sample: Sample, level: float) -> State:
    if limit.has_other_sources:
        blame = state.blame or Blame(state.caps, level, level)
        blame = blame.after(state.caps, level, sample.work, sample.seconds)
        if state.blame and state.blame.excuse and not blame.excuse:
            state = replace(state, stuck_seconds=0.0)
        state = replace(state, blame=blame)
        if blame.excuse:
            caps = blame.given_back(state.caps, limit.dials, sample.seconds)
            return replace(state, caps=caps) if sample.may_raise else state
    if not any(dial.name in sample.work and dial.has_room(state.caps) for dial in limit.dials):
        return _stuck(replace(state, stuck_seconds=state.stuck_seconds + sample.seconds))
    if state.since_climb < _AFTERMATH_SECONDS:
        state = _with_wider_band(state, limit)
    excess = max(0.0, min(level, sample.reading) - limit.value)
    if limit.is_power:
        # The watts of a lane are a guess, so a fall that was too small is followed by a bolder one.
        excess = (excess + limit.degree) * (1 + state.falls / 2)
    return replace(_lowered(state, limit, sample, excess), falls=state.falls + 1)


def _stuck(state: State) -> State:
    if state.stuck_seconds < OUT_OF_REACH_SECONDS:
        return state
    blame = state.blame.excused(state.caps) if state.blame else None
    return replace(state, is_out_of_reach=True, blame=blame)


def _with_wider_band(state: State, limit: Limit) -> State:
    """The last climb crossed the whole band, as one step of a coarse driver does."""
    widest = _WIDEST_BAND_OF_TABLE if any(dial.steps for dial in limit.dials) else _WIDEST_BAND
    band = max(state.band, min(state.climbed_from + 1, 2 * state.band, widest))
    return replace(state, band=band, since_climb=_AFTERMATH_SECONDS)


def _lowered(state: State, limit: Limit, sample: Sample, excess: float) -> State:
    """The first dial is used up before the second is touched. An idle one would cool nothing."""
    caps, loads = {**state.caps}, {**state.loads}
    for dial in limit.dials:
        if excess <= 0 or not (work := sample.work.get(dial.name)) or not dial.has_room(caps):
            continue
        start = dial.in_effect(caps, work)
        if limit.is_power:
            share = max(0.0, 1 - excess / max(work.watts, 1)) ** (1 / dial.exponent)
        else:
            share = 1 - min(_FALL_BY_DEGREE_SECOND * excess * sample.seconds, _LARGEST_FALL)
        caps[dial.name], loads[dial.name] = max(dial.lowest, start * share), work.load
        if not limit.is_power or dial.has_room(caps):
            break
        excess -= work.watts * max(0.0, 1 - (dial.lowest / start) ** dial.exponent)
    return replace(state, caps=caps, loads=loads)


def _low_enough(state: State, limit: Limit, sample: Sample) -> State:
    """An idle dial stays where it is, or the next job would start at full speed."""
    busy = [dial for dial in limit.dials if dial.name in sample.work]
    slowed = [dial for dial in busy if dial.is_slowed(state.caps)]
    if not (slowed and sample.may_raise):
        return state
    busy_seconds, peak = state.busy_seconds + sample.seconds, max(state.peak, sample.reading)
    if busy_seconds < CLIMB_SECONDS:
        return replace(state, busy_seconds=busy_seconds, peak=peak)
    state, margin = replace(state, busy_seconds=0.0, peak=0.0), (limit.value - peak) / limit.degree
    if margin > state.band:
        return _raised(state, limit, slowed[-1], sample.work[slowed[-1].name], margin)
    if any(dial.has_room(state.caps) for dial in busy[: busy.index(slowed[-1])]):
        # An earlier dial was idle while this one fell. It now makes room for this one to climb.
        return _lowered(state, limit, sample, 2 * state.band * limit.degree)
    return state


def _raised(state: State, limit: Limit, dial: Dial, work: Work, margin: float) -> State:
    room = margin - state.band / 2
    if limit.is_power:
        share = 0.6 * room * limit.degree / max(work.watts, 1) / dial.exponent
    else:
        share = _CLIMB_BY_DEGREE * room
    # A light load says little about the heavy one that may follow it.
    share = min(share, _LARGEST_CLIMB) * min(1, work.load / state.loads.get(dial.name, work.load))
    caps = dial.moved(state.caps, state.caps[dial.name] * (1 + share))
    if dial.chosen(caps) == dial.chosen(state.caps):
        return replace(state, caps=caps)
    return replace(state, caps=caps, climbed_from=margin, since_climb=0.0)
