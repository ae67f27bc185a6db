"""The config's `profiles`, and the config that each of them makes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from hosttune.config import keys, values
from hosttune.config.build import Builder
from hosttune.config.document import Node
from hosttune.config.model import Config, LaneConfig
from hosttune.config.when import Heat, When, read_when
from hosttune.errors import BadValue, Place, did_you_mean, listed, quoted
from hosttune.kinds import load

MOST_PROFILES = 32


class LanePatch(NamedTuple):
    places: Mapping[str, Place]  # by key
    settings: Mapping[str, Any]  # by kind, as in a lane

    def over(self, lane: LaneConfig) -> LaneConfig:
        kind_of, settings = keys.kinds_of_lane_keys(self.places), dict(lane.settings)
        for kind, patch in self.settings.items():
            own = [key for key in self.places if kind_of[key] == kind]
            settings[kind] = load(kind).overlay_lane(settings.get(kind), patch, own)
        return lane._replace(places={**lane.places, **self.places}, settings=settings)


class Profile(NamedTuple):
    name: str
    place: Place
    when: When | None
    lanes: Mapping[str, LanePatch]
    sections: Mapping[str, Any]  # by kind, as in the config

    @property
    def heat(self) -> Heat | None:
        return self.when.heat if self.when else None

    @property
    def lane_kinds(self) -> frozenset[str]:
        return frozenset(kind for patch in self.lanes.values() for kind in patch.settings)

    @property
    def kinds(self) -> frozenset[str]:
        return self.lane_kinds.union(self.sections)

    def over(self, config: Config, is_on: bool = True) -> Config:
        sections = {
            kind: load(kind).overlay_section(config.sections.get(kind), patch, is_on)
            for kind, patch in self.sections.items()
        }
        patches = self.lanes if is_on else {}
        lanes = (patches[ln.name].over(ln) if ln.name in patches else ln for ln in config.lanes)
        return config._replace(lanes=tuple(lanes), sections={**config.sections, **sections})


def read_profiles(reader: Builder, section: Node, config: Config) -> tuple[Profile, ...]:
    if len(section.fields) > MOST_PROFILES:
        fix = "merge some: days and hours take lists"
        reader.refuse(section.place, f"there are over {MOST_PROFILES} profiles", fix)
        return ()
    lanes = dict.fromkeys(lane.name for lane in config.lanes)
    return tuple(
        _profile(reader, name, section.keys[name], node, lanes)
        for name, node in section.fields.items()
    )


def _profile(
    reader: Builder, name: str, place: Place, node: Node, lanes: Mapping[str, None]
) -> Profile:
    reader.value(Node(place, name), _name)
    fields = node.fields
    kinds = keys.kinds_of_sections(fields)
    parts = [fields[key] for key in ("lanes", *kinds) if key in fields]
    is_plain = node.value == fields and fields.keys() <= {"when", "lanes", *kinds}
    if is_plain and all(part.value == {} for part in parts):
        reader.refuse(place, "the profile changes nothing", "add lanes or gpus to it")
    section, patches = fields.get("lanes", Node(place, None)), {}
    for lane, patch in section.fields.items():
        if lane not in lanes:
            fix = did_you_mean(lane, lanes, f"the lanes are {listed(lanes) or 'none'}")
            reader.refuse(section.keys[lane], f"the config has no lane {quoted(lane)}", fix)
        patches[lane] = _lane_patch(reader, patch)
    return Profile(
        name=name,
        place=place,
        when=read_when(reader, fields["when"]) if "when" in fields else None,
        lanes=patches,
        sections={
            kind: load(kind).read_section(reader, fields[key])
            for key, kind in kinds.items()
            if fields[key].value
        },
    )


def _lane_patch(reader: Builder, node: Node) -> LanePatch:
    allowed = keys.keys_of("profile_lane")
    if node.value == {}:
        reader.refuse(node.place, "nothing is set for this lane", f"add, say, {allowed[0]}")
    for key in (node.fields.keys() & keys.keys_of("lane")).difference(allowed):
        what = "a profile sets only clocks and watts"
        reader.refuse(node.keys[key], what, f"the keys here are {', '.join(allowed)}")
    fields = {key: value for key, value in node.fields.items() if key in allowed}
    kinds = dict.fromkeys(keys.kinds_of_lane_keys(fields).values())
    return LanePatch(
        places={key: value.place for key, value in fields.items()},
        settings={kind: load(kind).read_lane(reader, fields) for kind in kinds},
    )


def _name(text: str) -> str:
    try:
        return values.lane_name(text)
    except BadValue as error:
        raise BadValue(f"{quoted(text)} is not a profile name", error.fix) from None
