"""A throughput out of a command's output."""

import re

from hosttune.errors import BadValue, Incomplete, quoted

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# `1,234` alone could as well be a decimal comma.
_GROUPED = re.compile(r"\d{1,3}(,\d{3})+\.\d*|\d{1,3}(,\d{3}){2,}")
_EXAMPLE = "put one group around the number, as in 'tok/s: *([0-9.]+)'"


def parse_metric(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise BadValue(f"{quoted(text)} is not a regular expression ({error})", _EXAMPLE) from None
    if not text or pattern.groups > 1:
        raise BadValue(
            f"{quoted(text)} has {pattern.groups} groups", f"{_EXAMPLE}; (?:...) is none"
        )
    return pattern


def read_metric(pattern: re.Pattern[str], output: str) -> float:
    """The last match counts: a benchmark ends with its summary."""
    matches = pattern.findall(re.sub(r"\r\n?", "\n", _COLOUR.sub("", output)))
    if not matches:
        what = f"--metric {quoted(pattern.pattern)} matches nothing in the command's output"
        raise Incomplete(what, "compare it with the output above")
    text = matches[-1].strip()
    try:
        value = float(text.replace(",", "") if _GROUPED.fullmatch(text) else text)
    except ValueError:
        fix = "its comma is ambiguous: run the command with LC_ALL=C" if "," in text else _EXAMPLE
        raise Incomplete(f"--metric took {quoted(text)}, which is not a number", fix) from None
    if not 1e-9 <= value <= 1e15:
        raise Incomplete(f"--metric took {quoted(text)}", "a throughput is a number above zero")
    return value
