"""What people are told of profiles: which are on, why, and until when."""

import time

from hosttune.config.model import ANY_CARD
from hosttune.profiles import calendar
from hosttune.profiles.heat import LEAST_SECONDS
from hosttune.profiles.moment import Moment, ProfileState
from hosttune.quantities import format_duration

STATES = {True: "on", False: "off"}


def reason(moment: Moment, each: ProfileState) -> str:
    if moment.is_reverted and each.profile.name in moment.on:
        return "hosttune is reverted; it comes on with `hosttune resume`"
    now = moment.time
    memory, when = each.memory, each.profile.when
    if memory.hand_at(now):
        end = _clock_time(memory.until) if memory.until else "`hosttune profile auto` or a reboot"
        return f"by hand, until {end}"
    if not when:
        return "it is only switched by hand"
    if not calendar.holds(when.minutes, now):
        return f"outside {when.times}"
    parts = [f"within {when.times}" if when.times else "", _heat(each), _work(each)]
    return ", and ".join(filter(None, parts))


def _heat(each: ProfileState) -> str:
    heat, celsius = each.profile.heat, each.reading.celsius
    if not heat:
        return ""
    if celsius is None:
        return f"the {heat.device}'s temperature is unknown"
    state = f"the {heat.device} is at {round(celsius, 1):g} °C"
    if not each.memory.hot_since:
        return f"{state}; it comes on above {heat.above:g} °C"
    if celsius < heat.below:
        return f"{state}, but it stays on for at least {LEAST_SECONDS} s"
    return f"{state}; it goes off below {heat.below:g} °C"


def _work(each: ProfileState) -> str:
    if not (busy := each.profile.busy):
        return ""
    if busy.value == ANY_CARD:
        return "a card is busy" if each.is_busy else "no card is busy"
    return f"lane {busy.value} is {'busy' if each.is_busy else 'at rest'}"


def state(moment: Moment, each: ProfileState) -> str:
    name = each.profile.name
    return f"profile {name} is {STATES[moment.is_active(name)]}: {reason(moment, each)}"


def next_switch(moment: Moment) -> str:
    if not (at := moment.next_switch):
        return "none by the clock"
    names = (s.profile.name for s in moment.states if s.next_switch(moment.time) == at)
    what = " and ".join(f"{name} goes {STATES[name not in moment.on]}" for name in names)
    return f"{what} at {_clock_time(at)} (in {format_duration(at - moment.time)})"


def as_json(moment: Moment) -> dict[str, object]:
    profiles = [
        {
            "name": each.profile.name,
            "active": moment.is_active(each.profile.name),
            "reason": reason(moment, each),
            "when": str(each.profile.when) if each.profile.when else None,
            "by_hand": each.memory.by_hand or None,
            "until": each.memory.until or None,
            "celsius": each.reading.celsius,
            "next_switch": each.next_switch(moment.time),
        }
        for each in moment.states
    ]
    return {"profiles": profiles, "next_switch": moment.next_switch}


def _clock_time(at: float) -> str:
    return time.strftime("%a %Y-%m-%d %H:%M %Z", time.localtime(at))
