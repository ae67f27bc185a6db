"""The cards that a key names. A vendor's driver is asked only once something needs its cards."""

from collections.abc import Sequence
from functools import cached_property

from hosttune.config.model import GpuKey
from hosttune.errors import Incomplete
from hosttune.kinds import GPUS
from hosttune.ledger import Ledger
from hosttune.machine.ports import POWER_LIMIT, Machine, NoGpuDriver
from hosttune.topology import AMD, INTEL, NVIDIA, Card


def is_nvidias(target: str) -> bool:
    """The ledger knows NVIDIA's cards by UUID, and the others by PCI address."""
    return ":" not in target


class Cards:
    def __init__(self, machine: Machine, ledger: Ledger | None = None) -> None:
        self.machine, self.ledger = machine, ledger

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

    @cached_property
    def others(self) -> Sequence[Card]:
        from hosttune.machine import hwmon_gpus

        return hwmon_gpus.read_cards(self.machine.files, hwmon_gpus.find(self.machine.files))

    @property
    def shown(self) -> list[Card]:
        """All but the integrated GPUs, which have no limit to set."""
        return [*self.nvidia, *filter(_has_limit, self.others)]

    @cached_property
    def _expects_nvidia(self) -> bool:
        """Any trace counts, or a fault of NVIDIA's would hand its limit to the card beside it."""
        if not isinstance(self._answer, NoGpuDriver):
            return True
        from hosttune.machine import pci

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
        from hosttune.machine import pci

        if vendor := pci.vendor_at(self.machine.files, key.value):
            return vendor == NVIDIA
        return not any(map(key.names, self.others))

    def named(self, key: GpuKey) -> list[Card]:
        if self.is_for_nvidia(key):
            return [*filter(key.names, self.nvidia)]
        cards = [*filter(key.names, self.others)]
        return [*filter(_has_limit, cards)] or cards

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

    def read_again(self, cards: Sequence[Card]) -> dict[str, Card]:
        """By label. One that cannot be read has its error."""
        found = {card.label: card._replace(error="it is gone") for card in cards}
        if numbers := {card.number for card in cards if card.vendor == NVIDIA}:
            try:
                found |= {card.label: card for card in self.machine.gpus.read(numbers)}
            except Incomplete as error:
                found |= {str(n): Card(number=n, error=str(error)) for n in numbers}
        if addresses := [card.pci for card in cards if card.vendor != NVIDIA]:
            from hosttune.machine import hwmon_gpus

            files = self.machine.files
            devices = [device for each in addresses if (device := hwmon_gpus.at(files, each))]
            found |= {card.label: card for card in hwmon_gpus.read_cards(files, devices)}
        return found


def _has_limit(card: Card) -> bool:
    return POWER_LIMIT not in card.unsupported
