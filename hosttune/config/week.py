"""Days and hours as people type them, and the minutes of the week that they stand for."""

import re
from collections.abc import Iterable

from hosttune.errors import BadValue, quoted

DAY = 24 * 60
WEEK = 7 * DAY
ALL_WEEK = (1 << WEEK) - 1

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_GROUPS = {"weekdays": "mon-fri", "weekday": "mon-fri", "weekends": "sat-sun", "weekend": "sat-sun"}
_TO = ("\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}", "..", " to ")
_HOURS_FIX = "write a range on the 24-hour clock, such as 09:00-18:00"

Hours = tuple[int, int]  # minutes from midnight. An end past DAY lies in the next day


def parse_days(text: str) -> frozenset[int]:
    """Monday is 0. A range may run over the week's end."""
    days: set[int] = set()
    for part in text.lower().split(","):
        ends = _ends(_GROUPS.get(part.strip(), part))
        if len(ends) > 2:
            raise BadValue(f"{quoted(text)} is not a range of days", "write, say, Mon-Fri")
        first, last = _day(ends[0]), _day(ends[-1])
        days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return frozenset(days)


def parse_hours(text: str) -> tuple[Hours, ...]:
    return tuple(_range(part.strip()) for part in text.split(","))


def minutes_of(days: Iterable[int], hours: Iterable[Hours]) -> int:
    """One bit for each minute of the week, from Monday's midnight."""
    one_day = week = 0
    for start, end in hours:
        one_day |= (1 << end) - (1 << start)
    for day in days:
        week |= one_day << day * DAY
    return (week | week >> WEEK) & ALL_WEEK  # Sunday's night ends on Monday


def _ends(text: str) -> list[str]:
    for spelling in _TO:
        text = text.replace(spelling, "-")
    return [end.strip() for end in text.split("-")]


def _day(word: str) -> int:
    stem = word.removesuffix(".")
    for number, name in enumerate(_DAYS):
        if len(stem) > 1 and f"{name}s".startswith(stem):
            return number
    fix = "write English names, such as Mon-Fri or [Sat, Sun]"
    raise BadValue(f"{quoted(word)} is not a day", fix)


def _range(text: str) -> Hours:
    ends = _ends(text.lower())
    if len(ends) != 2:
        raise BadValue(f"{quoted(text)} is not a range of hours", _HOURS_FIX)
    (start, start_half), (end, end_half) = map(_time, ends)
    if bool(start_half) != bool(end_half):
        raise BadValue(f"{quoted(text)} has am or pm at only one end", "write it at both")
    if start == DAY:
        raise BadValue(f"{quoted(text)} starts at the end of the day", "start it at 00:00")
    if start == end:
        fix = "for the whole day, write 00:00-24:00 or leave hours out"
        raise BadValue(f"{quoted(text)} could mean no time or all day", fix)
    if end < start < 13 * 60 and not end_half and not ends[1].startswith("0"):
        night, day = (f"{minute // 60:02}:{minute % 60:02}" for minute in (end, end + DAY // 2))
        fix = f"end it with {day} for the same day, or {night} for the next morning"
        if night != ends[1]:
            raise BadValue(f"{quoted(text)} could end in the afternoon or in the morning", fix)
    return start, end if end > start else end + DAY


def _time(text: str) -> tuple[int, str]:
    hours, _, minutes = text.partition(":")
    # The usual spelling spares every pass the compiling of the pattern.
    is_usual = len(hours) in (1, 2) and len(minutes) == 2 and (hours + minutes).isdecimal()
    if is_usual and int(minutes) < 60 and (since_midnight := int(hours) * 60 + int(minutes)) <= DAY:
        return since_midnight, ""
    match = re.fullmatch(r"([0-9]{1,2})(?:[:.h]?([0-5][0-9])(?::00)?)? ?(?:([ap])\.?m\.?)?", text)
    if match:
        hour, minute, half = int(match[1]), int(match[2] or 0), match[3] or ""
        if half and 1 <= hour <= 12:
            return (hour % 12 + 12 * (half == "p")) * 60 + minute, half
        if not half and hour * 60 + minute <= DAY:
            return hour * 60 + minute, ""
    raise BadValue(f"{quoted(text)} is not a time of day", _HOURS_FIX)
