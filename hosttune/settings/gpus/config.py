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
from hosttune.topology import AMD, INTEL, NVIDIA

MIN, DEFAULT, NO_LIMIT = "min", "default", "none"
ALL = GpuKey("all", "all")


class GpuConfig(NamedTuple):
    key: GpuKey
    places: Mapping[str, Place]
    power_limit: int | str | None  # milliwatts, MIN, DEFAULT or NO_LIMIT
    persistence: bool | None
    is_trial: bool = False  # a sweep's step, after which the limit that was found comes back
    layer: int = 0  # 0 is the file's own section, and its profiles count up from there
    is_on: bool = True  # a profile that is off is only checked
    is_loose: bool = False  # it only says which cards a lost ledger held, and is never refused

    @property
    def limits(self) -> bool:
        return self.power_limit not in (None, NO_LIMIT)


def gpu_configs(source: Config | Layout) -> Sequence[GpuConfig]:
    configs: Sequence[GpuConfig] = source.sections.get(GPUS, ())
    return configs


def with_gpus(config: Config, gpus: Sequence[GpuConfig]) -> Config:
    return config._replace(sections={**config.sections, GPUS: tuple(gpus)})


def overlaid(
    base: Sequence[GpuConfig], patch: Sequence[GpuConfig], is_on: bool
) -> tuple[GpuConfig, ...]:
    """Only the cards can tell which keys name the same one, so every layer is kept."""
    layer = max((gpu.layer for gpu in base), default=0) + 1
    return (*base, *(gpu._replace(layer=layer, is_on=is_on) for gpu in patch))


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
    if key and key.value in (AMD, INTEL) and "persistence" in fields:
        fix = "remove it: other cards keep their limit without"
        reader.refuse(fields["persistence"].place, "only NVIDIA's cards have persistence", fix)
        persistence = None
    places = {"": place} | {key: value.place for key, value in fields.items()}
    return GpuConfig(key, places, limit, persistence) if key else None


def _power_limit(text: str) -> int | str:
    return text.lower() if text.lower() in (MIN, DEFAULT, NO_LIMIT) else parse_power(text)


def conflicts(gpus: Sequence[GpuConfig]) -> Iterator[Problem]:
    layers: dict[int, dict[GpuKey, GpuConfig]] = {}
    for gpu in gpus:
        first = layers.setdefault(gpu.layer, {}).setdefault(gpu.key, gpu)
        if first is not gpu:
            yield same_card(first, gpu)
    for gpu in (gpu for gpu in gpus if gpu.persistence is False):
        for layer in layers.values():
            vendor = [GpuKey("vendor", NVIDIA)] if gpu.key.by in ("index", "uuid") else []
            covering = (layer.get(key) for key in (gpu.key, *vendor, ALL))
            limit = next((each for each in covering if each and each.power_limit), None)
            if limit and limit.limits:
                what = "the card has a power limit, which it forgets when idle without persistence"
                line = limit.places["power_limit"].line
                fix = "remove `persistence: false`, or the limit"
                fix += f" on line {line}" if limit.layer else ""
                yield Problem(what, fix, gpu.places["persistence"])
                break


def same_card(first: GpuConfig, second: GpuConfig) -> Problem:
    what = f"this is the same card as the key on line {first.places[''].line}"
    return Problem(what, "merge the two", second.places[""])
