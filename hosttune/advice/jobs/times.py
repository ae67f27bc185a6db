"""Dates and times as forges, scripts and spreadsheets write them. None is guessed."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from dateutil import parser

from hosttune.errors import BadValue, quoted

DateOrder = Literal["day", "month"]  # which of the two comes first

_FIX = "write it as 2026-03-14 09:30:00, with Z or an offset such as +01:00 unless it is local time"
_LONGEST = 80
_COUNT_OF_DAYS = re.compile(r"[0-9]{5}[.,][0-9]+")
_UNIX_TIME = re.compile(r"[0-9]{10}(\.[0-9]+|[0-9]{3})?")
_CLOCK = re.compile(r"\d\d?:\d\d(?P<seconds>:\d\d[.,\d]*)?(?:[ A-Z]*[+-][\d:]+)?")
_DATE_PART = re.compile(r"\d+|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC")
_YEAR_LAST = re.compile(r"(?<!\d)(\d\d?)[/-](\d\d?)[/-]\d{4}")
_ZONE_AFTER_OFFSET = re.compile(r"(:\d\d[.\d]* ?[+-][\d:]+)(?: [A-Z]+$|\[.*\])")
# Hours east of Greenwich. Names such as CST, IST and BST stand for several zones.
_ZONES = {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONES |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}


@dataclass(frozen=True)
class Moment:
    seconds: float  # Unix time
    has_zone: bool = True
    has_seconds: bool = True
    is_in_clock_change: bool = False  # a local time that came twice, or never


def order_shown_by(text: str) -> DateOrder | None:
    """14/03/2026 can be read in only one way, which then holds for its whole file."""
    if not (match := _YEAR_LAST.search(text)):
        return None
    return "day" if int(match[1]) > 12 else "month" if int(match[2]) > 12 else None


def parse_when(text: str) -> float:
    """A time on the command line. A date alone is its midnight."""
    text = text.strip()
    is_date = ":" not in text and not text.isdigit()
    try:
        return parse_moment(f"{text} 00:00" if is_date else text, order_shown_by(text)).seconds
    except BadValue as error:
        what = error.what.replace(f"{text} 00:00", text).removesuffix(" with a time of day")
        raise BadValue(what, error.fix) from None


def seconds_between(started: Moment, ended: Moment) -> float:
    seconds = round(ended.seconds - started.seconds, 3)
    # A run that lies wholly inside the repeated hour has one length, whichever hour it was.
    is_inside = started.is_in_clock_change and ended.is_in_clock_change and seconds >= 0
    if (started.is_in_clock_change or ended.is_in_clock_change) and not is_inside:
        what = "the job's length is ambiguous: it has no time zone, and ran as the clocks changed"
        raise BadValue(what, "add the offsets, such as +01:00, or set TZ=UTC if the times are UTC")
    return seconds


def parse_moment(text: str, order: DateOrder | None = None) -> Moment:
    if _COUNT_OF_DAYS.fullmatch(text):
        what = f"{quoted(text)} is not a date, but a spreadsheet's count of days"
        raise BadValue(what, "format its column as yyyy-mm-dd hh:mm:ss, and save it again")
    if _UNIX_TIME.fullmatch(text):
        return Moment(int(text) / 1000 if text[10:].isdigit() else float(text))
    try:
        time, has_seconds = _parse(text, order)
        seconds = time.timestamp()
        is_in_clock_change = not time.tzinfo and time.replace(fold=1).timestamp() != seconds
    except BadValue as error:
        raise BadValue(f"{quoted(text)} is ambiguous: {error.what}", error.fix) from None
    except (ValueError, ArithmeticError):
        raise BadValue(f"{quoted(text)} is not a date with a time of day", _FIX) from None
    return Moment(seconds, time.tzinfo is not None, has_seconds, is_in_clock_change)


def _parse(text: str, order: DateOrder | None) -> tuple[datetime, bool]:
    """The time, and whether it has seconds. What dateutil would guess at is refused first."""
    if text[16:17] == ":" and text[4] == "-":
        with suppress(ValueError):  # Python 3.10 reads only a part of ISO 8601.
            return datetime.fromisoformat(text.replace("Z", "+00:00")), True
    if len(text) > _LONGEST:
        raise ValueError(text)
    text = " ".join(text.upper().replace(".M.", "M").split())
    # dateutil takes GMT+2 for two hours west, and refuses a zone's name after an offset.
    text = _ZONE_AFTER_OFFSET.sub(r"\1", re.sub(r"(GMT|UTC)(?=[+-])", "", text))
    clock, date = _CLOCK.search(text), _CLOCK.sub(" ", text)
    if not clock or len(_DATE_PART.findall(date)) != 3:
        raise ValueError(text)
    time = parser.parse(text, dayfirst=_is_day_first(date, order), tzinfos=_zone_offset)
    return time, bool(clock["seconds"])


def _is_day_first(date: str, order: DateOrder | None) -> bool:
    first, second, last = _DATE_PART.findall(date)
    if len(first) != 4 and len(last) != 4:
        raise BadValue("its year does not have four digits", _FIX)
    if len(first) == 4 or not (first + second).isdigit() or int(first) == int(second):
        return False
    if "." in date:  # No country writes the month first with dots.
        return True
    if order is None:
        raise BadValue("the day or the month could come first", _FIX)
    if order_shown_by(date) not in (None, order):
        raise BadValue(f"another date in the file has the {order} first", _FIX)
    return order == "day"


def _zone_offset(name: str | None, seconds: int | None) -> int | None:
    if name is None or seconds is not None:
        return seconds
    if name not in _ZONES:
        raise BadValue(f"{name} does not name one time zone", "write its offset, such as +05:30")
    return _ZONES[name] * 3600
