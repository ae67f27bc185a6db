"""The window that --since and --until name. It lies in the past."""

import re
from datetime import date, timedelta

from hosttune.errors import BadValue, Refused, quoted
from hosttune.profiles.calendar import parse_moment
from hosttune.quantities import parse_duration

FIX = "write 02:30, 'yesterday 22:00', '2027-01-04 22:00' or -2h"
_DAYS_BACK = {"today": 0, "yesterday": 1}
_TIME_ALONE = re.compile("[0-9]{1,2}:[0-9:]+")


def window(since: str, until: str | None, seconds: int | None, now: float) -> tuple[float, float]:
    """A time alone is the last such time for --since, and the first after that for --until."""
    today = date.fromtimestamp(now)
    start = _moment("--since", since, now, today)
    if start > now and _TIME_ALONE.fullmatch(since.strip()):
        start = _moment("--since", since, now, today - timedelta(1))
    if start >= now:
        raise Refused(f"--since: {quoted(since)} is not in the past", FIX)
    if until is None:
        return start, min(now, start + seconds) if seconds else now
    end = _moment("--until", until, now, date.fromtimestamp(start))
    if end < start and _TIME_ALONE.fullmatch(until.strip()):
        end = _moment("--until", until, now, date.fromtimestamp(start) + timedelta(1))
    if end <= start:
        what = f"--until {quoted(until)} is not after --since {quoted(since)}"
        raise Refused(what, "name the earlier time with --since")
    return start, min(now, end)


def _moment(option: str, text: str, now: float, day: date) -> float:
    words = " ".join(text.lower().split())
    first, _, rest = words.partition(" ")
    try:
        if words == "now":
            return now
        if re.fullmatch(r"@[0-9]{1,11}(\.[0-9]+)?", words):
            return float(words[1:])
        if words.startswith("-") or words.endswith(" ago"):
            return now - parse_duration(words.removeprefix("-").removesuffix(" ago"))
        if first in _DAYS_BACK:
            words = f"{date.fromtimestamp(now) - timedelta(_DAYS_BACK[first])} {rest or '00:00'}"
        return parse_moment(f"{day} {words}" if _TIME_ALONE.fullmatch(words) else words)
    except BadValue as error:
        is_skipped = "skip" in error.what and _TIME_ALONE.search(words)
        what = error.what if is_skipped else f"{quoted(text)} is not a time"
        raise Refused(f"{option}: {what}", error.fix if is_skipped else FIX) from None
