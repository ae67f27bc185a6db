"""A profile's `when`: the hours of the week, the heat and the work in which it is on."""

from collections.abc import Collection

from hosttune.config import values, week
from hosttune.config.document import Node
from hosttune.config.model import ANY_CARD, Heat, Want, When
from hosttune.config.reader import Reader
from hosttune.errors import did_you_mean, listed, quoted

CPU, GPU = "CPU", "GPU"
_DEVICES = {"cpu_above": CPU, "gpu_above": GPU}
_UNTIL = "until_below"


def read_when(reader: Reader, node: Node, lanes: Collection[str]) -> When:
    if node.value == {}:
        fix = "add days, hours, a temperature or busy; without `when`, it is switched by hand"
        reader.refuse(node.place, "there is no condition", fix)
    day_nodes, hour_nodes = (_parts(reader, node.fields.get(key)) for key in ("days", "hours"))
    days = {day for part in day_nodes for day in reader.value(part, week.parse_days) or ()}
    hours = {each for part in hour_nodes for each in reader.value(part, week.parse_hours) or ()}
    typed = (", ".join(part.text or "" for part in parts) for parts in (day_nodes, hour_nodes))
    return When(
        minutes=week.minutes_of(days or range(7), hours or [(0, week.DAY)]),
        times=" ".join(typed).strip(),
        heat=_heat(reader, node),
        busy=_busy(reader, node.fields.get("busy"), lanes),
    )


def _parts(reader: Reader, node: Node | None) -> list[Node]:
    if node and node.value == []:
        reader.refuse(node.place, "the list is empty", "fill it, or remove the key")
    return (node.items or [node]) if node else []


def _heat(reader: Reader, node: Node) -> Heat | None:
    fields = node.fields
    named = [key for key in fields if key in _DEVICES]
    above = reader.value(fields[named[0]], values.celsius) if named else None
    below = reader.value(fields.get(_UNTIL), values.celsius)
    if named[1:]:
        fix = "give each its own profile"
        reader.refuse(node.keys[named[1]], "a profile watches the CPU or the GPU, not both", fix)
    elif _UNTIL in fields and not named:
        fix = "add cpu_above or gpu_above, or remove this"
        reader.refuse(node.keys[_UNTIL], "there is no temperature at which it comes on", fix)
    elif above and _UNTIL not in fields:
        fix = f"add, say, `{_UNTIL}: {max(above - 10, values.LOWEST_CELSIUS):g} C`"
        reader.refuse(node.keys[named[0]], "there is no temperature at which it goes off", fix)
    elif above and below and below >= above:
        what = f"it is not below {named[0]}, so the profile would flap"
        reader.refuse(fields[_UNTIL].place, what, f"write less than {above:g} C")
    elif above and below:
        return Heat(_DEVICES[named[0]], above, below, fields[named[0]].place)
    return None


def _busy(reader: Reader, node: Node | None, lanes: Collection[str]) -> Want | None:
    if not node or node.text is None:
        return None
    if node.text.lower() != ANY_CARD:
        if node.text not in lanes:
            choices = [*lanes, ANY_CARD]
            fix = did_you_mean(node.text, choices, f"write one of {listed(choices)}")
            reader.refuse(node.place, f"{quoted(node.text)} is neither a lane nor gpus", fix)
        return Want(node.text, node.place)
    if ANY_CARD in lanes:
        reader.refuse(node.place, "this could mean the lane or the cards", "rename the lane")
    return Want(ANY_CARD, node.place)
