"""AMD and Intel cards, whose drivers offer the power limit as files of the kernel's hwmon.

Reading a value wakes a sleeping card. Listing its files, and reading `name` or the PCI device's
own files, does not.
"""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from hosttune.errors import Incomplete, NoAnswer
from hosttune.machine.pci import PCI, is_amd_apu
from hosttune.machine.ports import POWER_LIMIT, Files, read_number, read_text
from hosttune.topology import AMD, INTEL, NOWHERE, Card

CARD_SECONDS = 8

# By driver, in order of preference. xe's first channel is the card, and its second the package.
# Its `cap` is meant for bursts, but an Arc of the B series may have no other limit.
LIMIT_FILES = {
    "amdgpu": ("power1_cap",),
    "i915": ("power1_max",),
    "radeon": (),
    "xe": ("power1_max", "power2_max", "power1_cap", "power2_cap"),
}

Answer = TypeVar("Answer")

_hung: dict[str, threading.Thread] = {}  # by address, the call that missed its deadline


@dataclass(frozen=True)
class Device:
    address: str
    driver: str
    folder: str
    limit_file: str  # empty where there is none, as on most integrated GPUs and on some cards
    model: str  # its PCI id, in hex

    @property
    def vendor(self) -> str:
        return AMD if self.driver in ("amdgpu", "radeon") else INTEL

    @property
    def is_integrated(self) -> bool:
        if self.vendor == INTEL:
            return False  # its drivers offer hwmon only for cards
        return is_amd_apu(self.model) if self.model else not self.limit_file

    @property
    def name(self) -> str:
        """The kernel knows most cards only by their PCI id."""
        return f"{'AMD' if self.vendor == AMD else 'Intel'} {self.model}".strip()

    @property
    def value_files(self) -> dict[str, str]:
        """By the field of a Card. Intel documents limits up to the rated power, and no lowest."""
        limit = self.limit_file
        if not limit:
            return {}
        if self.vendor == AMD:
            ends = ("default", "min", "max")
            return {POWER_LIMIT: limit, **{f"{end}_limit": f"{limit}_{end}" for end in ends}}
        if limit.endswith("_cap"):  # the rated power is the default of the other limit
            return {POWER_LIMIT: limit}
        rated = limit.replace("_max", "_rated_max")
        return {POWER_LIMIT: limit, "default_limit": rated, "max_limit": rated}


def find(files: Files) -> list[Device]:
    """By driver and not by PCI class, since an Instinct card is no display controller."""
    return [device for address in sorted(files.list(PCI)) if (device := at(files, address))]


def at(files: Files, address: str) -> Device | None:
    for name in sorted(files.list(f"{PCI}/{address}/hwmon")):
        folder = f"{PCI}/{address}/hwmon/{name}"
        if (driver := read_text(files, f"{folder}/name")) in LIMIT_FILES:
            present = files.list(folder)
            limit_file = next((file for file in LIMIT_FILES[driver] if file in present), "")
            model = read_text(files, f"{PCI}/{address}/device").removeprefix("0x")
            return Device(address, driver, folder, limit_file, model)
    return None


def worth_watching(devices: Sequence[Device], has_nvidia: bool) -> list[Device]:
    """An integrated GPU reads the processor's own heat and power, so it counts only alone."""
    cards = [device for device in devices if not device.is_integrated]
    return cards if cards or has_nvidia else [*devices]


def sensor_of(files: Files, device: Device) -> str:
    """The first is the edge, or Intel's package. Some cards have only the second, or none."""
    present = files.list(device.folder)
    return next((name for name in ("temp1", "temp2") if f"{name}_input" in present), "")


def is_asleep(files: Files, address: str) -> bool:
    return read_text(files, f"{PCI}/{address}/power/runtime_status").startswith("suspend")


def control_path(address: str) -> str:
    """It reads `auto` where the card may sleep. Writing `on` wakes the card, and keeps it awake."""
    return f"{PCI}/{address}/power/control"


def render_nodes(files: Files, address: str) -> list[str]:
    return [name for name in files.list(f"{PCI}/{address}/drm") if name.startswith("renderD")]


def read_cards(files: Files, devices: Sequence[Device]) -> list[Card]:
    answers = ask({device.address: partial(_card, files, device) for device in devices})
    return [
        answer if isinstance(answer, Card) else replace(_bare(device), error=str(answer))
        for device, answer in zip(devices, answers.values(), strict=True)
    ]


def _bare(device: Device) -> Card:
    return Card(
        number=NOWHERE,
        pci=device.address,
        name=device.name,
        unsupported=() if device.limit_file else (POWER_LIMIT,),
        vendor=device.vendor,
    )


def _card(files: Files, device: Device) -> Card:
    card = _bare(device)
    if is_asleep(files, device.address):
        return replace(card, is_asleep=True)
    values = {
        field: read_number(files, f"{device.folder}/{file}")
        for field, file in device.value_files.items()
    }
    if device.vendor == AMD and values.get(POWER_LIMIT) == 0 and not values["default_limit"]:
        # So reads the second die of an MI250. The first die's limit is the whole card's.
        card = replace(card, unsupported=(POWER_LIMIT,))
    for field in (POWER_LIMIT, "max_limit") if device.vendor == AMD else (POWER_LIMIT,):
        if not card.unsupported and values[field] is None:
            if is_asleep(files, device.address):  # newer kernels refuse the read, and wake nothing
                return replace(card, is_asleep=True)
            raise Incomplete(f"{device.value_files[field]} gives no value")
    limit, default, lowest, highest = (
        max(0, values.get(field) or 0) // 1000
        for field in (POWER_LIMIT, "default_limit", "min_limit", "max_limit")
    )
    return replace(
        card, power_limit=limit, default_limit=default, min_limit=lowest, max_limit=highest
    )


def write_limits(files: Files, milliwatts: Mapping[str, int]) -> dict[str, str]:
    """By address. Returns the errors. A card that has fallen asleep is left alone."""

    def write(address: str) -> None:
        if not (device := at(files, address)):
            raise Incomplete("its driver has let go of it")
        if not is_asleep(files, address):
            files.write(f"{device.folder}/{device.limit_file}", str(milliwatts[address] * 1000))

    answers = ask({address: partial(write, address) for address in milliwatts})
    return {address: str(error) for address, error in answers.items() if error}


def ask(calls: Mapping[str, Callable[[], Answer]]) -> dict[str, Answer | Incomplete]:
    """One call for each address. A hung driver blocks its reader, so each gets its own thread."""
    answers: dict[str, Answer | Incomplete] = dict.fromkeys(
        calls, NoAnswer(f"it hangs (no answer within {CARD_SECONDS} s)")
    )

    def attempt(address: str) -> None:
        try:
            answers[address] = calls[address]()
        except Incomplete as error:
            answers[address] = error

    started = []
    for address in calls:
        # The daemon asks again and again, and must not heap up threads behind one that hangs.
        if address not in _hung or not _hung[address].is_alive():
            thread = threading.Thread(target=attempt, args=[address], daemon=True)
            thread.start()
            started.append((address, thread))
    deadline = time.monotonic() + CARD_SECONDS
    for address, thread in started:
        thread.join(max(0, deadline - time.monotonic()))
        if thread.is_alive():
            _hung[address] = thread
    return dict(answers)
