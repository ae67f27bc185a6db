"""Readings as table cells and as JSON. One that is missing never shows as zero."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from itertools import zip_longest
from typing import Any

from hosttune.cpuset import CpuSet
from hosttune.errors import printable

MISSING = "n/a"

Rows = Sequence[Sequence[str]]


def figure(value: float | None, form: str) -> str:
    return MISSING if value is None else form.format(value)


def clock(khz: float | None) -> str:
    return figure(khz and khz / 1e6, "{:.2f} GHz")


def watts(value: float | None) -> str:
    return figure(value, "{:.0f} W")


def degrees(celsius: float | None) -> str:
    return figure(celsius, "{:.0f} °C")


def columns(rows: Rows, left: Collection[int] = (0,)) -> Iterator[str]:
    """Never wrapped or cut, so that a name can be searched for and pasted. A row may end early."""
    cells = [[*map(printable, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
    for row in cells:
        yield "  ".join(
            cell.ljust(widths[n]) if n in left else cell.rjust(widths[n])
            for n, cell in enumerate(row)
        ).rstrip()


def plain(value: Any) -> Any:
    """Records as JSON objects."""
    if is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(plain, value)]
    if isinstance(value, CpuSet):
        return str(value)
    return round(value, 4) if isinstance(value, float) else value
