"""The config's `gpus`, and what no machine could make of them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hosttune.config import values
from hosttune.config.build import Builder
from hosttune.config.document import Node
from hosttune.config.model import Config, GpuKey
from hosttune.errors import Place, Problem
from hosttune.kinds import GPUS
from hosttune.layout.model import Layout
from hosttune.quantities import parse_power


class GpuConfig(NamedTuple):
    key: GpuKey
    places: Mapping[str, Place]
    power_limit: int | str | None  # milliwatts, "min" or "default"
    persistence: bool | None
    is_trial: bool = False  # a sweep's step, after which the limit that was found comes back


def gpu_configs(source: Config | Layout) -> Sequence[GpuConfig]:
    configs: Sequence[GpuConfig] = source.sections.get(GPUS, ())
    return configs


def with_gpus(config: Config, gpus: Sequence[GpuConfig]) -> Config:
    return config._replace(sections={**config.sections, GPUS: tuple(gpus)})


def read_gpus(reader: Builder, section: Node) -> tuple[GpuConfig, ...]:
    cards = (_gpu(reader, name, section.keys[name], node) for name, node in section.fields.items())
    return tuple(card for card in cards if card)


def _gpu(reader: Builder, name: str, place: Place, node: Node) -> GpuConfig | None:
    key = reader.value(Node(place, name), values.gpu_key)
    fields = node.fields
    if node.value == {}:
        reader.refuse(place, "nothing is set for this GPU", "add power_limit or persistence")
    limit = reader.value(fields.get("power_limit"), _power_limit)
    persistence = reader.value(fields.get("persistence"), values.boolean)
    places = {"": place} | {key: value.place for key, value in fields.items()}
    return GpuConfig(key, places, limit, persistence) if key else None


def _power_limit(text: str) -> int | str:
    return text.lower() if text.lower() in ("min", "default") else parse_power(text)


def conflicts(gpus: Sequence[GpuConfig]) -> Iterator[Problem]:
    limit_for_all = any(gpu.key.by == "all" and gpu.power_limit for gpu in gpus)
    seen: dict[GpuKey, GpuConfig] = {}
    for gpu in gpus:
        first = seen.setdefault(gpu.key, gpu)
        if first is not gpu:
            yield same_card(first, gpu)
        if gpu.persistence is False and (gpu.power_limit or limit_for_all):
            what = "the card has a power limit, which it forgets when idle without persistence"
            fix = "remove `persistence: false`, or the limit"
            yield Problem(what, fix, gpu.places["persistence"])


def same_card(first: GpuConfig, second: GpuConfig) -> Problem:
    what = f"this is the same card as the key on line {first.places[''].line}"
    return Problem(what, "merge the two", second.places[""])
