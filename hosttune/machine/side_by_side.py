"""One call for each of many items, where a failure costs only its own item."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from hosttune.errors import Incomplete

WORKERS = 8

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def in_turn(call: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer | Incomplete]:
    return [_attempt(call, item) for item in items]


def side_by_side(
    call: Callable[[Item], Answer], items: Sequence[Item]
) -> list[Answer | Incomplete]:
    """So that one slow item does not hold up the others."""
    if len(items) < 2:
        return in_turn(call, items)
    with ThreadPoolExecutor(WORKERS) as pool:
        return [*pool.map(partial(_attempt, call), items)]


def _attempt(call: Callable[[Item], Answer], item: Item) -> Answer | Incomplete:
    try:
        return call(item)
    except Incomplete as error:
        return error
