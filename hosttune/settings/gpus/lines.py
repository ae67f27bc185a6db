"""What `status` and `init` say about the cards."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hosttune.config.values import gpu_key
from hosttune.control import Situation
from hosttune.errors import BadValue
from hosttune.kinds import GPUS
from hosttune.ledger import Key
from hosttune.machine import pci
from hosttune.machine.ports import POWER_LIMIT, Machine
from hosttune.quantities import format_power
from hosttune.settings.gpus.cards import Cards
from hosttune.settings.gpus.config import gpu_configs
from hosttune.settings.gpus.limits import GpuSettings, waits_for_waking
from hosttune.settings.gpus.wishes import LOWEST_MILLIWATTS, Wish, Wishes
from hosttune.topology import NVIDIA, Card
from hosttune.views import BAD, GOOD, ODD, QUIET, ConfigLine, Proposals, Row, StatusPart

_EXAMPLE_MILLIWATTS = 100_000


class Gpu(NamedTuple):
    card: Card
    wish: Wish
    waits: bool  # it is asleep, and a change waits until it wakes

    @property
    def in_place(self) -> bool:
        card, wish = self.card, self.wish
        if card.is_asleep:
            return not self.waits
        has_limit = wish.power_limit in (None, card.power_limit)
        return has_limit and wish.persistence in (None, card.persistence) and not card.error


def status(situation: Situation) -> StatusPart:
    context = situation.context
    control = next((c for c in situation.plans if isinstance(c, GpuSettings)), None)
    # A second look would wait for a hung card again.
    cards = control.cards if control else Cards(situation.machine, context.ledger)
    wishes = Wishes(gpu_configs(context.layout), cards).by_card

    def gpu(card: Card) -> Gpu:
        wish = wishes.get(card, Wish())
        entry = context.ledger.entries.get(Key(GPUS, POWER_LIMIT, card.identity))
        waits = card.is_asleep and waits_for_waking(entry, wish, context.layout.digest)
        return Gpu(card, wish, waits)

    gpus = [*map(gpu, cards.shown)]
    trouble = "" if control and control.error else _trouble(cards)
    return StatusPart(
        rows=[*map(_gpu_row, gpus)],
        fields={"gpus": [*map(_gpu_fields, gpus)]},
        notes=[trouble] if trouble else [],
        caveat="a GPU's limit waits until it wakes" if any(gpu.waits for gpu in gpus) else "",
    )


def _trouble(cards: Cards) -> str:
    """Where no config asks for them, a host that simply has no NVIDIA card is not at fault."""
    return (
        cards.nvidia_error if cards.nvidia_error and pci.nvidia_cards(cards.machine.files) else ""
    )


def _gpu_row(gpu: Gpu) -> Row:
    card, wish = gpu.card, gpu.wish
    label = f"GPU {card.label.removeprefix('0000:')}"
    if card.error:
        return label, BAD, f"cannot be read: {card.error}"
    if card.is_asleep:
        due = f"gets {format_power(wish.power_limit)}" if wish.power_limit else "gets its limit"
        due = f", {due if wish.is_limited else 'is released'} once it wakes" if gpu.waits else ""
        return label, ODD if gpu.waits else QUIET, f"{card.name}, asleep{due}"
    parts = [card.name.removeprefix("NVIDIA ")]
    if card.max_limit or card.vendor != NVIDIA:
        span = f" (up to {format_power(card.max_limit)})" if card.max_limit else ""
        if card.min_limit:
            span = f" (range {card.min_limit / 1000:g}-{format_power(card.max_limit)})"
        parts.append((format_power(card.power_limit) if card.power_limit else "no limit") + span)
    parts += ["persistent"] if card.persistence else []
    if wish.power_limit and wish.power_limit != card.power_limit:
        parts.append(f"should be {format_power(wish.power_limit)}")
    elif not gpu.in_place:
        parts.append("should be persistent" if wish.persistence else "should not be")
    is_free = wish.power_limit is None and wish.persistence is None
    return label, "" if is_free else GOOD if gpu.in_place else BAD, ", ".join(filter(None, parts))


def _gpu_fields(gpu: Gpu) -> dict[str, object]:
    card = gpu.card
    return {
        "index": card.number if card.vendor == NVIDIA else None,
        "vendor": card.vendor,
        "uuid": card.uuid or None,
        "pci": card.pci or None,
        "name": card.name or None,
        "power_limit_mw": card.power_limit or None,
        "wanted_limit_mw": gpu.wish.power_limit,
        "min_limit_mw": card.min_limit or None,
        "max_limit_mw": card.max_limit or None,
        "persistence": card.persistence,
        "asleep": card.is_asleep,
        "in_place": gpu.in_place,
        "error": card.error or None,
    }


def propose(machine: Machine) -> Proposals:
    cards = Cards(machine)
    whose = "NVIDIA's" if cards.shown else "The"
    warnings = [f"{whose} GPUs are left out. {_trouble(cards)}."] if _trouble(cards) else []
    for card in cards.shown:
        if card.error:
            warnings.append(f"GPU {card.label} cannot be read: {card.error}.")
        elif card.is_asleep:
            warnings.append(f"GPU {card.label} is asleep, so a limit that it has was not adopted.")
    return Proposals(section=[*_section(cards.shown)], warnings=warnings)


def _section(cards: Sequence[Card]) -> Iterator[ConfigLine]:
    settable = [card for card in cards if not card.error and not card.unsupported]
    for card in cards:
        if not card.error:
            power = _span(card) if card in settable else "its power limit cannot be kept set"
            yield ConfigLine(remark=f"GPU {card.label}: {card.name}, {power}.")
    if lowered := [card for card in settable if _has_own_limit(card)]:
        yield ConfigLine("gpus:")
        for vendor in dict.fromkeys(card.vendor for card in lowered):
            yield from _adopted([card for card in cards if card.vendor == vendor], lowered)
    elif settable:
        kin = [card for card in cards if card.vendor == settable[0].vendor]
        is_whole = all(card in settable for card in kin)
        key = _key_of_kin(kin[0]) if is_whole else _key(settable[0])
        yield from (ConfigLine("# gpus:"), ConfigLine(f"#   {key}:"))
        if all(card.min_limit for card in (kin if is_whole else settable[:1])):
            yield ConfigLine("#     power_limit: min", "or watts, with W")
        else:
            example = settable[0].power_limit or settable[0].default_limit or _EXAMPLE_MILLIWATTS
            yield ConfigLine(f"#     power_limit: {format_power(example)}", "or fewer watts")


def _adopted(kin: Sequence[Card], lowered: Sequence[Card]) -> Iterator[ConfigLine]:
    own = [card for card in kin if card in lowered]
    is_uniform = len(own) == len(kin) and len({card.power_limit for card in kin}) == 1
    for card in own[:1] if is_uniform else own:
        remark = f"GPU {card.number}" if card.vendor == NVIDIA and not is_uniform else ""
        yield ConfigLine(f"  {_key_of_kin(card) if is_uniform else _key(card)}:", remark)
        yield ConfigLine(f"    power_limit: {format_power(card.power_limit)}", "found set")


def _span(card: Card) -> str:
    if card.is_asleep:
        return "asleep"
    lowest = format_power(card.min_limit) if card.min_limit else "up"
    parts = [f"{lowest} to {format_power(card.max_limit)}"] if card.max_limit else []
    parts += [f"default {format_power(card.default_limit)}"] if card.default_limit else []
    return ", ".join(parts) or "its driver does not say its range"


def _has_own_limit(card: Card) -> bool:
    limit, default = card.power_limit, card.default_limit
    is_in_range = max(card.min_limit, LOWEST_MILLIWATTS) <= limit <= card.max_limit
    return bool(default) and limit != default and is_in_range


def _key_of_kin(card: Card) -> str:
    return "all" if card.vendor == NVIDIA else card.vendor


def _key(card: Card) -> str:
    """An index can pass to another card at the next boot."""
    if card.vendor != NVIDIA:
        return f'"{card.pci}"'
    try:
        return gpu_key(card.uuid).value
    except BadValue:
        return str(card.number)
