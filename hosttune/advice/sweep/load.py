"""The load that a sweep runs, and the throughput in its output."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hosttune.errors import BadValue, Incomplete, quoted

STRESS = "stress-ng"

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# `1,234` alone could as well be a decimal comma.
_GROUPED = re.compile(r"\d{1,3}(,\d{3})+\.\d*|\d{1,3}(,\d{3}){2,}")
_EXAMPLE = "put one group around the number, as in 'tok/s: *([0-9.]+)'"


@dataclass(frozen=True)
class Load:
    command: Sequence[str]  # empty for stress-ng, which runs for `warm_up` and then `window`
    metric: re.Pattern[str] | None = None
    repeat: int = 1
    warm_up: int = 0
    window: int = 0

    def words(self, threads: int) -> Sequence[str]:
        # One method, since the default takes turns among many that draw unlike power. The timeout
        # is only a backstop, and the folder must be one that any user can write to.
        return self.command or [
            *(STRESS, "--cpu", str(threads), "--cpu-method", "matrixprod", "--quiet"),
            *("--timeout", str(self.warm_up + self.window + 60), "--temp-path", "/tmp"),
        ]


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
