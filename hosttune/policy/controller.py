"""The controller for one target: from its state and a reading, to its next state and its caps.

It lowers at every reading that is too high. It climbs only now and then, and only from below a
band under the target, so that it comes to rest inside that band.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from hosttune.policy.blame import Excuse, Spell
from hosttune.policy.dials import Caps, Dial, Work

OUT_OF_REACH_SECONDS = 60
CLIMB_SECONDS = 10
_RECOVERY_SECONDS = 10  # so short a rest does not bring a target back within reach
_BOLDER_SECONDS = 15

# A change is a share of the cap. One percent of a CPU's clock is worth about two degrees.
_FALL_BY_DEGREE_SECOND = 0.0012
_CLIMB_BY_DEGREE = 0.003
_LARGEST_FALL, _LARGEST_CLIMB = 0.3, 0.15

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

    @property
    def load(self) -> float:
        return sum(each.load for each in self.work.values())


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
    stuck_seconds: float = 0.0  # too high with nothing left to slow, less the time in between
    spell: Spell | None = None
    excuse: Excuse | None = None

    @property
    def is_out_of_reach(self) -> bool:
        return self.stuck_seconds >= OUT_OF_REACH_SECONDS


def advance(state: State, limit: Limit, sample: Sample) -> State:
    readings = (*state.readings[-2:], sample.reading)
    decay = 0.5 ** (sample.seconds / _BAND_HALF_LIFE_SECONDS)
    state = replace(
        state,
        readings=readings,
        band=max(_NARROWEST_BAND, state.band * decay),
        since_climb=state.since_climb + sample.seconds,
        excuse=state.excuse and state.excuse.after(sample.seconds, sample.load),
    )
    # A hot spot makes a temperature spike for a moment. Power is a mean already.
    median = sorted(readings)[(len(readings) - 1) // 2]
    level = sample.reading if limit.is_power else median
    if level <= limit.value:
        stuck_seconds = max(0.0, state.stuck_seconds - sample.seconds)
        calm = replace(state, falls=0, stuck_seconds=stuck_seconds, spell=None)
        return _low_enough(calm, limit, sample)
    state = replace(state, busy_seconds=0.0, peak=0.0)
    if not (state.excuse and state.excuse.covers(level)):
        return _too_high(state, limit, sample, level)
    if level > state.excuse.most:
        return _too_high(state, replace(limit, value=state.excuse.most), sample, level)
    return _excused(state, state.excuse, limit, sample)


def _too_high(state: State, limit: Limit, sample: Sample, level: float) -> State:
    is_stuck = not any(d.name in sample.work and d.has_room(state.caps) for d in limit.dials)
    if limit.has_other_sources:
        spell = state.spell or Spell(state.caps, level, level)
        spell = spell.after(state.caps, level, sample.seconds, is_stuck)
        if excuse := spell.excuse(state.caps, limit.dials, sample.load):
            return replace(_stuck(state, sample), falls=0, spell=None, excuse=excuse)
        state = replace(state, spell=spell)
    if is_stuck:
        return _stuck(state, sample)
    if state.since_climb < _AFTERMATH_SECONDS:
        state = _with_wider_band(state, limit)
    excess = max(0.0, min(level, sample.reading) - limit.value)
    if limit.is_power:
        # The watts of a lane are a guess, so a fall that was too small is followed by a bolder one.
        excess = (excess + limit.degree) * (1 + state.falls / 2)
    elif state.spell:  # a fall that cools nothing is soon over this way
        excess *= 1 + state.spell.vain_seconds / _BOLDER_SECONDS
    return replace(_lowered(state, limit, sample, excess), falls=state.falls + 1)


def _excused(state: State, excuse: Excuse, limit: Limit, sample: Sample) -> State:
    if state.falls:  # from these caps up, the lanes are hotter than the other source
        excuse = replace(excuse, caps=state.caps)
    seconds = sample.seconds if sample.may_raise else 0.0
    caps = excuse.given_back(state.caps, limit.dials, seconds)
    return replace(_stuck(state, sample), caps=caps, falls=0, spell=None, excuse=excuse)


def _stuck(state: State, sample: Sample) -> State:
    most = OUT_OF_REACH_SECONDS + _RECOVERY_SECONDS
    return replace(state, stuck_seconds=min(state.stuck_seconds + sample.seconds, most))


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
        # A light load says little about the heavy one that may follow it.
        weight = min(1, work.load / state.loads.get(dial.name, work.load))
        share = _CLIMB_BY_DEGREE * room * weight
    caps = dial.moved(state.caps, state.caps[dial.name] * (1 + min(share, _LARGEST_CLIMB)))
    if dial.chosen(caps) == dial.chosen(state.caps):
        return replace(state, caps=caps)
    return replace(state, caps=caps, climbed_from=margin, since_climb=0.0)
