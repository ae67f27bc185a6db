"""The config's `profiles`."""

from collections.abc import Collection, Sequence

from hosttune.config import keys, values
from hosttune.config.cards import read_cards
from hosttune.config.document import Node
from hosttune.config.model import Patch, Profile, Slowing, Wants
from hosttune.config.reader import Reader
from hosttune.config.targets import read_targets
from hosttune.config.when import read_when
from hosttune.errors import BadValue, Place, quoted

MOST_PROFILES = 32


def read_profiles(
    reader: Reader, section: Node, lanes: Collection[str], slowing: Sequence[Slowing]
) -> tuple[Profile, ...]:
    if len(section.fields) > MOST_PROFILES:
        fix = "merge some: days and hours take lists"
        reader.refuse(section.place, f"there are over {MOST_PROFILES} profiles", fix)
        return ()
    return tuple(
        _profile(reader, name, section.keys[name], node, lanes, slowing)
        for name, node in section.fields.items()
    )


def _profile(
    reader: Reader,
    name: str,
    place: Place,
    node: Node,
    lanes: Collection[str],
    slowing: Sequence[Slowing],
) -> Profile:
    reader.value(Node(place, name), _name)
    fields = node.fields
    parts = [fields[key] for key in ("lanes", "gpus") if key in fields]
    is_plain = node.value == fields and fields.keys() <= {"when", "lanes", "gpus"}
    if is_plain and all(part.value == {} for part in parts):
        reader.refuse(place, "the profile changes nothing", "add lanes, gpus or keep_below to it")
    section, wants = fields.get("lanes", Node(place, None)), {}
    for lane, own in section.fields.items():
        reader.is_lane(lane, section.keys[lane], lanes)
        wants[lane] = _lane_wants(reader, own)
    when = read_when(reader, fields["when"], lanes) if "when" in fields else None
    cards = read_cards(reader, fields.get("gpus", Node(place, None)))
    targets = read_targets(reader, fields.get("keep_below", Node(place, None)), is_profiles=True)
    kinds = frozenset(entry.kind for entry in slowing if any(map(entry.affects, targets)))
    return Profile(name, when, Patch(wants, tuple(cards)), targets, kinds)


def _lane_wants(reader: Reader, node: Node) -> Wants:
    allowed, rules = [*keys.rules_of("profile_lane")], keys.rules_of("lane")
    if node.value == {}:
        reader.refuse(node.place, "nothing is set for this lane", f"add, say, {allowed[0]}")
    for key in (node.fields.keys() & rules).difference(allowed):
        what = "a profile sets only clocks, watts and disk rates"
        reader.refuse(node.keys[key], what, f"the keys here are {', '.join(allowed)}")
    return reader.wants(node.fields, {key: rules[key] for key in allowed})


def _name(text: str) -> str:
    try:
        return values.lane_name(text)
    except BadValue as error:
        raise BadValue(f"{quoted(text)} is not a profile name", error.fix) from None
