"""The cores as a map: by socket and L3, coloured and lettered by lane."""

from collections.abc import Iterator, Sequence
from itertools import cycle, groupby
from string import ascii_uppercase
from typing import NamedTuple

from rich.text import Text

from hosttune.advice.status.reading import Status
from hosttune.cpuset import CpuSet
from hosttune.errors import plural
from hosttune.layout.model import Lane
from hosttune.topology import EFFICIENCY, NOWHERE, Core

# Up to here, each core is drawn with its number. Beyond, it is one character.
MOST_NUMBERED_CORES = 64
RUN = 8  # cells between gaps

# Pale enough for black letters on any terminal. Red and yellow are kept for what is wrong.
_COLOURS = (114, 75, 183, 216, 80, 218, 186, 147, 152, 180)
_PLAIN = "color(252) on color(239)"
_MEANINGS = {
    ".": "in no lane",
    ",": "in no lane, capped",
    "~": "isolated",
    "+": "threads split",
    "-": "offline",
    "*": "on loan",
}


class Mark(NamedTuple):
    letter: str
    style: str


def lane_marks(lanes: Sequence[Lane]) -> dict[str, Mark]:
    """A lane gets its initial, else another letter of its name, else any that is left."""
    letters: dict[str, str] = {}
    for wants_initial in (True, False):
        for name in (lane.name for lane in lanes if lane.name not in letters):
            wishes = name[0] if wants_initial else name[::-1] + ascii_uppercase
            free = [c for c in wishes.upper() if c.isalpha() and c not in letters.values()]
            letters |= {name: free[0]} if free else {}
    return {
        lane.name: Mark(letters.get(lane.name, "#"), f"color(16) on color({colour})")
        for lane, colour in zip(lanes, cycle(_COLOURS))
    }


def core_map(status: Status, marks: dict[str, Mark], width: int) -> Iterator[Text]:
    cores = status.topology.cores
    lane_of = {cpu: lane.name for lane in status.lanes for cpu in lane.cpus}
    cells = [_cell(status, core, lane_of, marks) for core in cores]

    def place(number: int) -> tuple[int, int, bool]:
        return cores[number].socket, cores[number].l3, cores[number].kind == EFFICIENCY

    groups = [[*numbers] for _, numbers in groupby(sorted(range(len(cores)), key=place), place)]
    labels = {group[0]: _label(cores[group[0]]) for group in groups}
    label_width = max(map(len, labels.values()))
    draw = _numbered if len(cores) <= MOST_NUMBERED_CORES else _dense
    tiles = {
        group[0]: draw(labels[group[0]].ljust(label_width), group, cells, width - 2)
        for group in groups
    }
    tile_width = max(line.cell_len for tile in tiles.values() for line in tile)
    for socket, firsts in groupby(tiles, lambda first: cores[first].socket):
        nodes = CpuSet({core.node for core in cores if core.socket == socket} - {NOWHERE})
        where = f"  {plural('node', len(nodes))} {nodes}" if nodes else ""
        yield Text.assemble((f"socket {socket}", "bold"), (where, "dim"))
        yield from _side_by_side([tiles[first] for first in firsts], tile_width, width - 2)


def legend(status: Status, marks: dict[str, Mark]) -> str:
    """Only what the map shows."""
    cores = status.topology.cores
    lane_of = {cpu: lane.name for lane in status.lanes for cpu in lane.cpus}
    shown = {_cell(status, core, lane_of, marks).letter for core in cores}
    parts = ["lower case: capped now"] if any(letter.islower() for letter in shown) else []
    parts += (f"{sign} {meaning}" for sign, meaning in _MEANINGS.items() if sign in shown)
    parts += ["eff: efficiency cores"] if any(core.kind == EFFICIENCY for core in cores) else []
    return "   ".join(parts)


def _cell(status: Status, core: Core, lane_of: dict[int, str], marks: dict[str, Mark]) -> Mark:
    online = core.cpus & status.topology.online
    owners = {lane_of.get(cpu, "") for cpu in online}
    is_capped = any(cpu in status.limits for cpu in online)
    if len(owners) != 1:
        return Mark("+" if owners else "-", _PLAIN)
    if borrower := next((lane for lane in status.lanes if lane.borrowed & online), None):
        return Mark("*", marks[borrower.name].style)
    if mark := marks.get(owners.pop()):
        return Mark(mark.letter.lower(), mark.style) if is_capped else mark
    return Mark("~" if core.cpus & status.topology.isolated else ".,"[is_capped], _PLAIN)


def _label(core: Core) -> str:
    cache = "no L3" if core.l3 == NOWHERE else f"L3 {core.l3}"
    return f"{cache} eff" if core.kind == EFFICIENCY else cache


def _numbered(label: str, group: list[int], cells: Sequence[Mark], width: int) -> list[Text]:
    digits = len(str(len(cells) - 1))
    lines: list[Text] = []
    for row in _rows(group, (width - len(label) - 1) // (digits + 5)):
        line = Text(f"{' ' * len(label) if lines else label} ")
        for number in row:
            line.append(" ")
            line.append(f" {number:>{digits}} {cells[number].letter} ", cells[number].style)
        lines.append(line)
    return lines


def _dense(label: str, group: list[int], cells: Sequence[Mark], width: int) -> list[Text]:
    lines: list[Text] = []
    for row in _rows(group, (width - len(label) - 20) * RUN // (RUN + 1)):
        line = Text(f"{' ' * len(label) if lines else label} ")
        for index, number in enumerate(row):
            line.append("" if index % RUN else " ")
            line.append(*cells[number])
        numbers = str(CpuSet(row))
        line.append(f" {numbers if len(numbers) <= 16 else f'{row[0]},{row[1]}..{row[-1]}'}", "dim")
        lines.append(line)
    return lines


def _rows(group: list[int], fitting: int) -> list[list[int]]:
    size = max(1, fitting if len(group) <= fitting or fitting < RUN else fitting // RUN * RUN)
    return [group[start : start + size] for start in range(0, len(group), size)]


def _side_by_side(tiles: list[list[Text]], tile_width: int, width: int) -> Iterator[Text]:
    lines = [line for tile in tiles for line in tile]
    across = max(1, (width + 3) // (tile_width + 3)) if len(lines) == len(tiles) else 1
    for start in range(0, len(lines), across):
        *others, last = lines[start : start + across]
        for line in others:
            line.pad_right(tile_width + 3 - line.cell_len)
        yield Text.assemble("  ", *others, last)
