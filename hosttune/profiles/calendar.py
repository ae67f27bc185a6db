"""The minutes of the week against the local clock, which may jump with daylight saving time."""

import re
import time
from bisect import bisect_left
from datetime import date, datetime

from hosttune.config.week import ALL_WEEK, DAY, WEEK
from hosttune.errors import BadValue, quoted

_MOMENT_FIX = 'write, say, "2027-01-04 10:00"'
# A weekly range that a change of the clocks skips whole comes again in the week after.
_HORIZON_SECONDS = 3 * WEEK * 60


def parse_moment(text: str) -> float:
    """Local time, unless it names an offset. A time alone is today's."""
    words = " ".join(text.upper().split())
    match = re.fullmatch(
        r"(?:([0-9-]{10})[ T])?([0-9]{1,2})(:[0-9:.]+) ?(Z|UTC|[+-][0-9:]+)?", words
    )
    if match:
        offset = "+00:00" if match[4] in ("Z", "UTC") else match[4] or ""
        words = f"{match[1] or date.today()}T{match[2]:0>2}{match[3]}{offset}"
    try:
        typed = datetime.fromisoformat(words)
        moment = typed.timestamp()
    except (ValueError, OverflowError):
        raise BadValue(f"{quoted(text)} is not a time", _MOMENT_FIX) from None
    if not 2000 <= typed.year < 3000:
        raise BadValue(f"the year {typed.year} is out of range", _MOMENT_FIX)
    if not typed.tzinfo and datetime.fromtimestamp(moment) != typed:
        raise BadValue(f"the clocks skip {quoted(text)}", "name a time before or after the change")
    return moment


def holds(minutes: int, moment: float) -> bool:
    return bool(minutes >> _minute_of_week(moment) & 1)


def next_edge(minutes: int, moment: float) -> float | None:
    """The first moment after this one at which `holds` gives the other answer."""
    if minutes in (0, ALL_WEEK):
        return None
    was_on, at = holds(minutes, moment), int(moment) - time.localtime(moment).tm_sec
    other = minutes ^ ALL_WEEK if was_on else minutes
    while at < moment + _HORIZON_SECONDS:
        ahead = (other | other << WEEK) >> _minute_of_week(at)
        wait = (ahead & -ahead).bit_length() - 1
        at = _unless_clocks_change(at, at + wait * 60)
        if holds(minutes, at) != was_on:
            return at
    return None


def _unless_clocks_change(start: int, end: int) -> int:
    """`end`, or the earlier moment at which the clocks are put forward or back."""
    offset, minutes = time.localtime(start).tm_gmtoff, range(start, end, 60)
    unchanged = bisect_left(minutes, True, key=lambda at: time.localtime(at).tm_gmtoff != offset)
    return start + unchanged * 60


def _minute_of_week(moment: float) -> int:
    local = time.localtime(moment)
    return local.tm_wday * DAY + local.tm_hour * 60 + local.tm_min
