"""The config's `gpus`, at the top of the file or in a profile."""

from collections.abc import Iterator

from hosttune.config import keys, values
from hosttune.config.document import Node
from hosttune.config.model import PERSISTENCE, CardConfig, Config, GpuKey
from hosttune.config.reader import Reader
from hosttune.errors import Problem
from hosttune.topology import AMD, INTEL, NVIDIA

ALL = GpuKey("all", "all")


def read_cards(reader: Reader, section: Node) -> Iterator[CardConfig]:
    for name, node in section.fields.items():
        place = section.keys[name]
        key = reader.value(Node(place, name), values.gpu_key)
        if node.value == {}:
            reader.refuse(place, "nothing is set for this GPU", "add a key, such as power_limit")
        wants = reader.wants(node.fields, keys.rules_of("gpu"))
        if key and key.value in (AMD, INTEL) and PERSISTENCE in wants:
            fix = "remove it: other cards keep their limit without"
            reader.refuse(wants.pop(PERSISTENCE).place, "only NVIDIA's cards have persistence", fix)
        if key:
            yield CardConfig(key, place, wants)


def conflicts(config: Config) -> Iterator[Problem]:
    sections: list[dict[GpuKey, CardConfig]] = []
    for patch in config.patches:
        sections.append({})
        for card in patch.cards:
            if (first := sections[-1].setdefault(card.key, card)) is not card:
                yield same_card(first, card)
    for card in config.cards:
        if card.value(PERSISTENCE) is False:
            yield from [*_limits_without_persistence(card, sections)][:1]


def _limits_without_persistence(
    card: CardConfig, sections: list[dict[GpuKey, CardConfig]]
) -> Iterator[Problem]:
    vendor = [GpuKey("vendor", NVIDIA)] if card.key.by in ("index", "uuid") else []
    for section in sections:
        covering = (section[key] for key in (ALL, *vendor, card.key) if key in section)
        for name, want in {k: w for each in covering for k, w in each.settings.items()}.items():
            if name != PERSISTENCE and want.value is not None:
                limit = name.replace("_", " ")
                what = f"the card has a {limit}, which it forgets when idle without persistence"
                line = "" if section is sections[0] else f" on line {want.place.line}"
                fix = f"remove `persistence: false`, or the limit{line}"
                yield Problem(what, fix, card.settings[PERSISTENCE].place)


def same_card(first: CardConfig, second: CardConfig) -> Problem:
    what = f"this is the same card as the key on line {first.place.line}"
    return Problem(what, "merge the two", second.place)
