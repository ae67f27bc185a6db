"""The cards' readings for targets and for `busy`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from hosttune.machine import hwmon_gpus, pci
from hosttune.machine.gpu_watch import AllGpus
from hosttune.machine.instruments import GpuUsage, GpuWatch
from hosttune.machine.ports import Machine
from hosttune.targets.choices import Reading

REOPEN_SECONDS = 60  # after NVIDIA's driver has failed, since each try can hang for a while


class NvidiaWatch(GpuWatch, Protocol):
    def close(self) -> None: ...


class OpenDriver:
    """It keeps NVIDIA's driver open, since opening it for each reading would cost too much."""

    def __init__(self, machine: Machine, open_nvidia: Callable[[], NvidiaWatch]) -> None:
        self.files, self.clock, self.open_nvidia = machine.files, machine.clock, open_nvidia
        self.error = ""
        self._watch: NvidiaWatch | None = None
        self._open_at = 0.0

    def sample(self, with_pids: bool = False) -> Sequence[GpuUsage]:
        if not self._watch and (self.clock.monotonic() < self._open_at or self._all_sleep()):
            return ()
        try:
            self._watch = self._watch or self.open_nvidia()
            cards, error = self._watch.sample(with_pids), self._watch.error
        except OSError as failure:
            cards, error = (), f"NVML failed: {failure}"
        if not cards:
            self.close()
            self._open_at = self.clock.monotonic() + REOPEN_SECONDS
        # A host without such a card may have the library all the same.
        self.error = error if error and pci.nvidia_cards(self.files) else ""
        return cards

    def _all_sleep(self) -> bool:
        addresses = pci.nvidia_cards(self.files)
        return bool(addresses) and all(hwmon_gpus.is_asleep(self.files, a) for a in addresses)

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        self._watch, self.error = None, ""


class CardMeter:
    def __init__(self, machine: Machine, open_nvidia: Callable[[], NvidiaWatch]) -> None:
        self._driver = OpenDriver(machine, open_nvidia)
        self._all = AllGpus(self._driver, machine.files, machine.clock)
        self._integrated = {d.address for d in hwmon_gpus.find(machine.files) if d.is_integrated}
        self._with_celsius: set[str] = set()
        self._with_watts: set[str] = set()

    def sample(self, with_pids: bool = False) -> Sequence[GpuUsage]:
        return self._all.sample(with_pids)

    def hottest(self, cards: Sequence[GpuUsage]) -> Reading:
        values = {card.label: card.celsius for card in cards if card.celsius is not None}
        trouble = self._trouble(cards, values, self._with_celsius)
        return Reading(max(values.values(), default=0.0), trouble)

    def watts(self, cards: Sequence[GpuUsage]) -> Reading:
        """An integrated GPU's are the package's, which are counted already."""
        cards = [card for card in cards if card.label not in self._integrated]
        values = {card.label: card.watts for card in cards if card.watts is not None}
        return Reading(sum(values.values()), self._trouble(cards, values, self._with_watts))

    def _trouble(
        self, cards: Sequence[GpuUsage], values: Mapping[str, float], seen: set[str]
    ) -> str:
        """A card that never gave this reading has no such sensor, and is no trouble."""
        seen |= values.keys()
        silent = seen - values.keys() - {card.label for card in cards if card.is_asleep}
        troubles = [
            *(f"GPU {card.label}: {card.error}" for card in cards if card.error),
            self._driver.error,
            *(f"GPU {label} gives no reading" for label in sorted(silent)),
        ]
        return next(filter(None, troubles), "")

    def close(self) -> None:
        self._driver.close()
        self._with_celsius, self._with_watts = set(), set()
