"""The machine's cards and RAM."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hosttune.errors import Incomplete, Refused
from hosttune.machine import pci
from hosttune.machine.ports import Files, Machine, read_number, read_text
from hosttune.quantities import format_size

_GIVE_VRAM = "give each card's memory and their number, as in `--vram 24GiB --gpus 2`"


class Cards(NamedTuple):
    number: int
    vram: int  # of each


class Ram(NamedTuple):
    """Each is None where the machine does not say."""

    total: int | None
    available: int | None


def read_cards(machine: Machine, number: int | None, notes: list[str]) -> Cards:
    """The cards that together hold most, or the largest `number` of them.

    An even split fills the smallest card first, and no server mixes two makers' cards.
    """
    failures: list[str] = []
    makers = [_nvidia_sizes(machine, failures), _amd_sizes(machine.files)]
    choices = [
        Cards(taken, size)
        for sizes in makers
        for taken, size in enumerate(sorted(sizes, reverse=True), start=1)
        if number is None or taken == min(number, len(sizes))
    ]
    # The graphics inside an AMD processor must not stand in for cards that failed to answer.
    if failures and not makers[0]:
        raise Incomplete(failures[0], _GIVE_VRAM)
    if not choices:
        raise Refused("this machine has no NVIDIA or AMD card", _GIVE_VRAM)
    best = max(choices, key=lambda cards: cards.number * cards.vram)
    notes += [f"{failure}, so it is not counted" for failure in failures]
    sizes = [format_size(size) for sizes in makers for size in sizes]
    if len(set(sizes)) > 1:
        notes.append(
            f"this machine's cards differ ({', '.join(sizes)}), and a split is limited by its "
            "smallest card"
        )
    if number and number > best.number:
        notes.append(f"this machine has only {best.number} of the {number} cards")
    return Cards(number or best.number, best.vram)


def _nvidia_sizes(machine: Machine, failures: list[str]) -> Sequence[int]:
    try:
        cards = machine.gpus.read(with_memory=True)
    except Incomplete as error:
        failures += [str(error)] if pci.nvidia_cards(machine.files) else []
        return []
    for card in cards:
        if card.error or not card.memory:
            failures.append(f"GPU {card.number}: {card.error or 'its memory is not known'}")
    return [card.memory for card in cards if card.memory > 0 and not card.error]


def _amd_sizes(files: Files) -> Sequence[int]:
    paths = (f"{pci.PCI}/{address}/{pci.AMD_MEMORY}" for address in sorted(files.list(pci.PCI)))
    return [size for path in paths if (size := read_number(files, path) or 0) > 0]


def read_ram(files: Files) -> Ram:
    text = read_text(files, "/proc/meminfo")
    sizes = {name: int(kib) << 10 for name, kib in re.findall(r"(Mem\w+): +(\d{1,15}) kB", text)}
    return Ram(sizes.get("MemTotal"), sizes.get("MemAvailable"))
