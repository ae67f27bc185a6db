"""The cards that a key names. A vendor's driver is asked only once something needs its cards."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from hosttune.config.model import CardConfig, GpuKey
from hosttune.context import Context
from hosttune.errors import Incomplete, Problem
from hosttune.kinds import GPUS
from hosttune.ledger import Ledger
from hosttune.machine import hwmon_gpus, pci
from hosttune.machine.ports import POWER_LIMIT, Machine, NoGpuDriver
from hosttune.topology import AMD, INTEL, NVIDIA, Card


def is_nvidias(target: str) -> bool:
    """The ledger knows NVIDIA's cards by UUID, and the others by PCI address."""
    return ":" not in target


class Cards:
    def __init__(self, machine: Machine, ledger: Ledger | None = None) -> None:
        self.machine, self.ledger = machine, ledger
        self.unreached: Problem | None = None  # the first key that needs NVIDIA's missing driver

    @staticmethod
    def of(context: Context) -> "Cards":
        return Cards(context.machine, context.ledger)

    @cached_property
    def _answer(self) -> Sequence[Card] | Incomplete:
        try:
            return self.machine.gpus.read()
        except Incomplete as error:
            return error

    @property
    def nvidia(self) -> Sequence[Card]:
        return () if isinstance(self._answer, Incomplete) else self._answer

    @property
    def nvidia_error(self) -> str:
        """Why NVIDIA's cards cannot be read. A host that has only other cards is not at fault."""
        is_fault = isinstance(self._answer, Incomplete) and self._expects_nvidia
        return str(self._answer) if is_fault else ""

    @property
    def trouble(self) -> str:
        """Where no config asks for them, a host that simply has no NVIDIA card is not at fault."""
        return (
            self.nvidia_error if self.nvidia_error and pci.nvidia_cards(self.machine.files) else ""
        )

    @cached_property
    def _devices(self) -> Sequence[hwmon_gpus.Device]:
        return hwmon_gpus.find(self.machine.files)

    @cached_property
    def others(self) -> Sequence[Card]:
        return hwmon_gpus.read_cards(self.machine.files, self._devices)

    @property
    def shown(self) -> list[Card]:
        """All but a card's second die, and an integrated GPU that has no limit to set."""
        unlimited = {d.address for d in self._devices if not (d.limit_file or d.is_integrated)}
        return [*self.nvidia, *(c for c in self.others if _has_limit(c) or c.pci in unlimited)]

    @cached_property
    def _expects_nvidia(self) -> bool:
        """Any trace counts, or a fault of NVIDIA's would hand its limit to the card beside it."""
        if not isinstance(self._answer, NoGpuDriver):
            return True
        ledger = self.ledger or Ledger()
        was_seen = ledger.gpu_addresses or any(
            is_nvidias(k.target) for k, _ in ledger.of_kind(GPUS)
        )
        return bool(was_seen or pci.nvidia_cards(self.machine.files) or not self.others)

    def is_for_nvidia(self, key: GpuKey) -> bool:
        if key.by == "all":
            return self._expects_nvidia
        if key.by != "pci":
            return key.value not in (AMD, INTEL)
        if vendor := pci.vendor_at(self.machine.files, key.value):
            return vendor == NVIDIA
        return not any(map(key.names, self.others))

    def named(self, key: GpuKey) -> list[Card]:
        if self.is_for_nvidia(key):
            return [*filter(key.names, self.nvidia)]
        cards = [*filter(key.names, self.others)]
        return [*filter(_has_limit, cards)] or cards

    def named_by(self, configs: Iterable[CardConfig]) -> dict[GpuKey, list[Card]]:
        return {config.key: self.named(config.key) for config in configs}

    def labelled(self, label: str) -> Card | None:
        cards = self.nvidia if is_nvidias(label) else self.others
        return next((card for card in cards if card.label == label), None)

    def offer(self, key: GpuKey) -> str:
        """The fix for a key that names no card."""
        cards = [f"{card.number}: {card.error or card.uuid}" for card in self.nvidia]
        cards += (f"{card.pci}: {card.name}" for card in filter(_has_limit, self.others))
        offer = f"the cards are {'; '.join(cards) or 'none'}"
        if self.is_for_nvidia(key) or key.by == "all":
            return offer + self.other_keys(key)
        return f"see with `lspci -k` that amdgpu, i915 or xe drives it; {offer}"

    def other_keys(self, key: GpuKey) -> str:
        """Empty unless the key may have been meant for another vendor's card."""
        if key.by not in ("all", "index") or self.nvidia:
            return ""
        vendors = dict.fromkeys(card.vendor for card in filter(_has_limit, self.others))
        if not vendors:
            return ""
        means = "an index is NVIDIA's"
        if key.by == "all":
            means = "`all` is NVIDIA's where its card or driver has been seen"
        return f"; {means}, so write {', '.join(vendors)} or a PCI address for another card"

    def write(self, setting: str, values: Mapping[Card, int]) -> dict[str, str]:
        """Returns the errors, by label. Other vendors' cards have only a power limit."""
        by_number = {c.number: [(setting, v)] for c, v in values.items() if c.vendor == NVIDIA}
        by_address = {card.pci: value for card, value in values.items() if card.vendor != NVIDIA}
        errors = hwmon_gpus.write_limits(self.machine.files, by_address) if by_address else {}
        try:
            failed = self.machine.gpus.write(by_number) if by_number else {}
        except Incomplete as error:
            failed = dict.fromkeys(by_number, str(error))
        return {**errors, **{str(number): error for number, error in failed.items()}}

    def read_again(self, cards: Sequence[Card]) -> dict[str, Card]:
        """By label. One that cannot be read has its error."""
        found = {card.label: replace(card, error="it is gone") for card in cards}
        if numbers := {card.number for card in cards if card.vendor == NVIDIA}:
            try:
                found |= {card.label: card for card in self.machine.gpus.read(numbers)}
            except Incomplete as error:
                found |= {str(n): Card(number=n, error=str(error)) for n in numbers}
        if addresses := [card.pci for card in cards if card.vendor != NVIDIA]:
            files = self.machine.files
            devices = [device for each in addresses if (device := hwmon_gpus.at(files, each))]
            found |= {card.label: card for card in hwmon_gpus.read_cards(files, devices)}
        return found


def _has_limit(card: Card) -> bool:
    return POWER_LIMIT not in card.unsupported
