"""The lane key `vms`. The keys for containers and units are read with the lane itself."""

from collections.abc import Iterator, Mapping

from hosttune.config import values
from hosttune.config.build import Builder
from hosttune.config.conflicts import named_twice
from hosttune.config.document import Node
from hosttune.config.model import Config
from hosttune.errors import Place, Problem
from hosttune.kinds import VMS


def read_vms(reader: Builder, fields: Mapping[str, Node]) -> dict[str, Place]:
    return reader.texts(fields.get("vms"), values.plain_glob)


def vms_in_two_lanes(config: Config) -> Iterator[Problem]:
    return named_twice((lane, lane.settings.get(VMS, {})) for lane in config.lanes)


def with_every_vm(config: Config, merged: Config) -> Config:
    globs = {glob: at for lane in config.lanes for glob, at in lane.settings.get(VMS, {}).items()}
    lanes = (lane._replace(settings={**lane.settings, VMS: globs}) for lane in merged.lanes)
    return merged._replace(lanes=tuple(lanes))
