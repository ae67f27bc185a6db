"""Dates and times as forges, scripts and spreadsheets write them. None is guessed."""

import re
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import Literal, NamedTuple

from hosttune.errors import BadValue, quoted

Order = Literal["day", "month"]  # which of the two comes first

_FIX = "write it as 2026-03-14 09:30:00, with Z or an offset such as +01:00 unless it is local time"
_LONGEST = 80
_CLOCK = re.compile(
    r"(?<![0-9])(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}(?:[.,][0-9]+)?))?"
    r" ?(?:(?P<half>[ap])\.?m\b\.?)? ?(?P<zone>[a-z]+)?"
    r" ?(?:(?P<sign>[+-])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-9]{2})?(?: [a-z]+|\[.*\])?)?"
)
_YEAR_LAST = re.compile(r"\s*([0-9]{1,2})[/-]([0-9]{1,2})[/-][0-9]{4}")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_FILLERS = ("t", "at", "mon", "tue", "wed", "thu", "fri", "sat", "sun")
# Hours east of Greenwich. Names such as CST, IST and BST stand for several zones.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONES |= {"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7, "jst": 9}


class Moment(NamedTuple):
    seconds: float  # Unix time
    has_zone: bool = True
    has_seconds: bool = True
    is_in_clock_change: bool = False  # a local time that came twice, or never


def order_shown_by(text: str) -> Order | None:
    """14/03/2026 can be read in only one way, which then holds for its whole file."""
    if not (match := _YEAR_LAST.match(text)):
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


def parse_moment(text: str, order: Order | None = None) -> Moment:
    if text[16:17] == ":" and text[4] == "-":
        try:
            return _moment(datetime.fromisoformat(text.replace("Z", "+00:00")), True)
        except (ValueError, OverflowError):
            pass  # Python 3.10 reads only a part of ISO 8601.
    try:
        return _parse_any(text, order)
    except BadValue:
        raise
    except (ValueError, OverflowError):
        raise BadValue(f"{quoted(text)} is not a date with a time of day", _FIX) from None


def _moment(time: datetime, has_seconds: bool) -> Moment:
    seconds = time.timestamp()
    if time.tzinfo:
        return Moment(seconds, True, has_seconds)
    return Moment(seconds, False, has_seconds, time.replace(fold=1).timestamp() != seconds)


def _parse_any(text: str, order: Order | None) -> Moment:
    if re.fullmatch(r"[0-9]{5}[.,][0-9]+", text):
        what = f"{quoted(text)} is not a date, but a spreadsheet's count of days"
        raise BadValue(what, "format its column as yyyy-mm-dd hh:mm:ss, and save it again")
    if re.fullmatch(r"[0-9]{10}(\.[0-9]+|[0-9]{3})?", text):
        return Moment(int(text) / 1000 if text[10:].isdigit() else float(text))
    plain = " ".join(text.lower().split())
    clock = _CLOCK.search(plain) if len(plain) <= _LONGEST else None
    if not clock:
        raise ValueError(text)
    try:
        day = _day(f"{plain[: clock.start()]} {plain[clock.end() :]}", order)
        zone = _zone(clock)
    except BadValue as error:
        raise BadValue(f"{quoted(text)} is ambiguous: {error.what}", error.fix) from None
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "p")
    second = float((clock["second"] or "0").replace(",", "."))
    moment = datetime(*day, hour, int(clock["minute"]), int(second), tzinfo=zone)
    return _moment(moment + timedelta(seconds=second % 1), bool(clock["second"]))


def _zone(clock: re.Match[str]) -> timezone | None:
    if clock["sign"]:
        offset = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
        return timezone(-offset if clock["sign"] == "-" else offset)
    if not clock["zone"]:
        return None
    if clock["zone"] not in _ZONES:
        what = f"{clock['zone'].upper()} does not name one time zone"
        raise BadValue(what, "write its offset, such as +05:30")
    return timezone(timedelta(hours=_ZONES[clock["zone"]]))


@lru_cache(maxsize=1024)
def _day(text: str, order: Order | None) -> tuple[int, int, int]:
    """Year, month and day."""
    numbers = re.findall("[0-9]+", text)
    words = [word[:3] for word in re.findall(r"[^\W\d]+", text) if word[:3] not in _FILLERS]
    if len(words) > 1 or len(numbers) + len(words) != 3:
        raise ValueError(text)
    is_year_first = len(numbers[0]) == 4
    if not is_year_first and len(numbers[-1]) != 4:
        raise BadValue("its year does not have four digits", _FIX)
    year = int(numbers.pop(0 if is_year_first else -1))
    if words:
        return year, _MONTHS.index(words[0]) + 1, int(numbers[0])
    first, second = map(int, numbers)
    if is_year_first or first == second:
        return year, first, second
    if "." in text:  # No country writes the month first with dots.
        return year, second, first
    if order is None:
        raise BadValue("the day or the month could come first", _FIX)
    month, day = (second, first) if order == "day" else (first, second)
    if month > 12 >= day:
        raise BadValue(f"another date in the file has the {order} first", _FIX)
    return year, month, day
