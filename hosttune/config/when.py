"""A profile's `when`: the hours of the week, and the heat, in which it is on."""

from hosttune.config import week
from hosttune.config.document import Node
from hosttune.config.model import Heat, When
from hosttune.config.reader import Reader
from hosttune.errors import BadValue, quoted

LOWEST_CELSIUS, HIGHEST_CELSIUS = 10, 125

CPU, GPU = "CPU", "GPU"
_DEVICES = {"cpu_above": CPU, "gpu_above": GPU}
_UNTIL = "until_below"


def read_when(reader: Reader, node: Node) -> When:
    if node.value == {}:
        fix = "add days, hours or a temperature; without `when`, it is switched by hand"
        reader.refuse(node.place, "there is no condition", fix)
    day_nodes, hour_nodes = (_parts(reader, node.fields.get(key)) for key in ("days", "hours"))
    days = {day for part in day_nodes for day in reader.value(part, week.parse_days) or ()}
    hours = {each for part in hour_nodes for each in reader.value(part, week.parse_hours) or ()}
    typed = (", ".join(part.text or "" for part in parts) for parts in (day_nodes, hour_nodes))
    return When(
        minutes=week.minutes_of(days or range(7), hours or [(0, week.DAY)]),
        times=" ".join(typed).strip(),
        heat=_heat(reader, node),
    )


def _parts(reader: Reader, node: Node | None) -> list[Node]:
    if node and node.value == []:
        reader.refuse(node.place, "the list is empty", "fill it, or remove the key")
    return (node.items or [node]) if node else []


def _heat(reader: Reader, node: Node) -> Heat | None:
    fields = node.fields
    named = [key for key in fields if key in _DEVICES]
    above = reader.value(fields[named[0]], _celsius) if named else None
    below = reader.value(fields.get(_UNTIL), _celsius)
    if named[1:]:
        fix = "give each its own profile"
        reader.refuse(node.keys[named[1]], "a profile watches the CPU or the GPU, not both", fix)
    elif _UNTIL in fields and not named:
        fix = "add cpu_above or gpu_above, or remove this"
        reader.refuse(node.keys[_UNTIL], "there is no temperature at which it comes on", fix)
    elif above and _UNTIL not in fields:
        fix = f"add, say, `{_UNTIL}: {max(above - 10, LOWEST_CELSIUS):g} C`"
        reader.refuse(node.keys[named[0]], "there is no temperature at which it goes off", fix)
    elif above and below and below >= above:
        what = f"it is not below {named[0]}, so the profile would flap"
        reader.refuse(fields[_UNTIL].place, what, f"write less than {above:g} C")
    elif above and below:
        return Heat(_DEVICES[named[0]], above, below, fields[named[0]].place)
    return None


def _celsius(text: str) -> float:
    fix = f"write degrees Celsius from {LOWEST_CELSIUS} to {HIGHEST_CELSIUS}, such as 85 C"
    words = " ".join(text.lower().split())
    unit = next(filter(words.endswith, ("celsius", "c", "℃")), "")
    number = words.removesuffix(unit).rstrip("°º ")
    is_number = number.isascii() and number.replace(".", "", 1).isdecimal()
    if not is_number or not LOWEST_CELSIUS <= float(number) <= HIGHEST_CELSIUS:
        raise BadValue(f"{quoted(text)} is not a temperature to switch at", fix)
    if not unit:
        raise BadValue(f"{quoted(text)} has no unit", fix)
    return float(number)
