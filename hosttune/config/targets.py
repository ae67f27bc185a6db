"""The config's `keep_below`, at the top of the file or in a profile."""

from collections.abc import Collection, Iterator

from hosttune.config import keys, values
from hosttune.config.document import Node
from hosttune.config.model import (
    CAP,
    CPU_POWER,
    CPU_TEMPERATURE,
    GPU_TEMPERATURE,
    MAX_CLOCK,
    POWER_LIMIT,
    Config,
    Slowing,
    Want,
    Wants,
)
from hosttune.config.reader import Reader
from hosttune.errors import Problem
from hosttune.quantities import format_frequency

BY_SLOWING = "by_slowing"
MOST_ENTRIES = 64

_A_LANE, _CARDS = "{lane: ci, down_to: 3 GHz}", "{gpus: all, down_to: min}"


def read_targets(reader: Reader, section: Node, is_profiles: bool = False) -> Wants:
    if section.value == {}:
        reader.refuse(section.place, "there is no target", "add, say, `cpu_temperature: 72 C`")
    if is_profiles and section.text:
        fix = "name each target, as in `keep_below: {cpu_temperature: none}`"
        reader.refuse(section.place, "this must be a mapping of keys", fix)
    if is_profiles and BY_SLOWING in section.fields:
        fix = "move it to keep_below at the top of the file"
        reader.refuse(section.keys[BY_SLOWING], "a profile changes only the targets", fix)
    return reader.wants(section.fields, keys.rules_of("keep_below"))


def read_slowing(reader: Reader, section: Node, lanes: Collection[str]) -> tuple[Slowing, ...]:
    node = section.fields.get(BY_SLOWING, Node(section.place, None))
    if len(node.items) > MOST_ENTRIES:
        fix = "name several cards in one entry"
        reader.refuse(node.place, f"there are over {MOST_ENTRIES} entries", fix)
        return ()
    entries = (_entry(reader, item, lanes) for item in node.items if item.value == item.fields)
    return tuple(filter(None, entries))


def _entry(reader: Reader, node: Node, lanes: Collection[str]) -> Slowing | None:
    lane, cards, limit = (node.fields.get(key) for key in ("lane", "gpus", "down_to"))
    if bool(lane) == bool(cards):
        fix = f"write, say, {_A_LANE} or {_CARDS}"
        reader.refuse(node.place, "an entry names either a lane or gpus", fix)
    elif not limit:
        fix = f"add, say, `down_to: {'3 GHz' if lane else values.MIN}`"
        reader.refuse(node.place, "nothing says how far it may be slowed", fix)
    elif lane and lane.text and reader.is_lane(lane.text, lane.place, lanes):
        if value := reader.value(limit, values.lowest_frequency):
            return Slowing(CAP, Want(value, limit.place), lane.place, lane=lane.text)
    elif cards:
        if cards.value == []:
            reader.refuse(cards.place, "the list is empty", "write all, or name some cards")
        named = [reader.value(each, values.gpu_key) for each in cards.items or [cards]]
        is_clock = (limit.text or "").lower().endswith("hz")
        value = reader.value(limit, values.gpu_clock if is_clock else values.lowest_power)
        if value and all(named):
            key, unique = MAX_CLOCK if is_clock else POWER_LIMIT, dict.fromkeys(filter(None, named))
            return Slowing(key, Want(value, limit.place), cards.place, cards=tuple(unique))
    return None


def conflicts(config: Config) -> Iterator[Problem]:
    """Only for a file whose entries could all be read, or one mistake would be told twice."""
    targets = [*config.every_target]
    for name, want in targets:
        if not any(entry.affects(name) for entry in config.slowing):
            example = _CARDS if name == GPU_TEMPERATURE else _A_LANE
            what = f"nothing in {BY_SLOWING} can lower it"
            if config.slowing and name in (CPU_TEMPERATURE, CPU_POWER, GPU_TEMPERATURE):
                what += f", since it names no {'card' if name == GPU_TEMPERATURE else 'lane'}"
            yield Problem(what, f"add, say, {example} to keep_below's {BY_SLOWING}", want.place)
    if config.slowing and not targets:
        fix = "add, say, `cpu_temperature: 72 C`, here or in a profile"
        yield Problem("there is no target to slow it for", fix, config.slowing[0].place)
    caps, firsts = {lane.name: lane.value(CAP) for lane in config.lanes}, dict[str, Slowing]()
    for entry in config.slowing:
        if (first := firsts.setdefault(entry.name, entry)) is not entry:
            what = f"{entry.name} is named on line {first.place.line} too"
            yield Problem(what, "keep one of the two", entry.place)
        lowest, cap = entry.down_to.value, caps.get(entry.lane)
        if cap and isinstance(lowest, int) and lowest > cap:
            what = f"it is above the lane's cap of {format_frequency(cap)}"
            yield Problem(what, f"lower it, or raise {CAP}", entry.down_to.place)
