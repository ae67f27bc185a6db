"""The section `gpus` of a first config."""

from collections.abc import Iterator, Sequence

from hosttune.advice.init.proposals import ConfigLine, Proposals
from hosttune.config.values import gpu_key
from hosttune.errors import BadValue
from hosttune.kinds import GPUS
from hosttune.machine.ports import Machine
from hosttune.quantities import format_power
from hosttune.settings.gpus.card_setting import CardSetting
from hosttune.settings.gpus.cards import Cards
from hosttune.settings.gpus.power_limit import LOWEST_MILLIWATTS
from hosttune.settings.table import settings_of
from hosttune.topology import NVIDIA, Card

_EXAMPLE_MILLIWATTS = 100_000


def propose(machine: Machine) -> Proposals:
    cards = Cards(machine)
    whose = "NVIDIA's" if cards.shown else "The"
    warnings = [f"{whose} GPUs are left out. {cards.trouble}."] if cards.trouble else []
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
    for setting in settings_of(GPUS):
        if issubclass(setting, CardSetting) and (hint := setting.suggestion(settable)):
            yield ConfigLine(remark=hint)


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
