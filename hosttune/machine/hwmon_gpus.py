"""AMD and Intel cards, whose drivers offer the power limit as files of the kernel's hwmon.

Reading a value wakes a sleeping card. Listing its files, and reading `name` or the PCI device's
own files, does not.
"""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from hosttune.errors import Incomplete, NoAnswer
from hosttune.machine.pci import PCI
from hosttune.machine.ports import POWER_LIMIT, Files, read_number, read_text
from hosttune.topology import AMD, INTEL, NOWHERE, Card

CARD_SECONDS = 8

# By driver, in order of preference. xe's first channel is the card, and its second the package.
# A newer xe has a power1_cap too, which is only for bursts.
LIMIT_FILES = {
    "amdgpu": ("power1_cap",),
    "i915": ("power1_max",),
    "xe": ("power1_max", "power2_max"),
}

Answer = TypeVar("Answer")

_hung: dict[str, threading.Thread] = {}  # by address, the call that missed its deadline


class Device(NamedTuple):
    address: str
    driver: str
    folder: str
    limit_file: str  # empty where there is none, as on most integrated GPUs

    @property
    def vendor(self) -> str:
        return AMD if self.driver == "amdgpu" else INTEL

    @property
    def value_files(self) -> dict[str, str]:
        """By the field of a Card. Intel documents limits up to the rated power, and no lowest."""
        limit = self.limit_file
        if not limit:
            return {}
        if self.vendor == AMD:
            ends = ("default", "min", "max")
            return {POWER_LIMIT: limit, **{f"{end}_limit": f"{limit}_{end}" for end in ends}}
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
            return Device(address, driver, folder, limit_file)
    return None


def is_asleep(files: Files, address: str) -> bool:
    return read_text(files, f"{PCI}/{address}/power/runtime_status").startswith("suspend")


def control_path(address: str) -> str:
    """It reads `auto` where the card may sleep. Writing `on` wakes the card, and keeps it awake."""
    return f"{PCI}/{address}/power/control"


def name_of(files: Files, device: Device) -> str:
    """The kernel knows most cards only by their PCI id."""
    maker = "AMD" if device.vendor == AMD else "Intel"
    model = read_text(files, f"{PCI}/{device.address}/device").removeprefix("0x")
    return f"{maker} {model}".strip()


def render_nodes(files: Files, address: str) -> list[str]:
    return [name for name in files.list(f"{PCI}/{address}/drm") if name.startswith("renderD")]


def read_cards(files: Files, devices: Sequence[Device]) -> list[Card]:
    answers = ask({device.address: partial(_card, files, device) for device in devices})
    return [
        answer if isinstance(answer, Card) else _bare(files, device)._replace(error=str(answer))
        for device, answer in zip(devices, answers.values(), strict=True)
    ]


def _bare(files: Files, device: Device) -> Card:
    return Card(
        number=NOWHERE,
        pci=device.address,
        name=name_of(files, device),
        unsupported=() if device.limit_file else (POWER_LIMIT,),
        vendor=device.vendor,
    )


def _card(files: Files, device: Device) -> Card:
    card = _bare(files, device)
    if is_asleep(files, device.address):
        return card._replace(is_asleep=True)
    values = {
        field: read_number(files, f"{device.folder}/{file}")
        for field, file in device.value_files.items()
    }
    for field in (POWER_LIMIT, "max_limit") if device.vendor == AMD else (POWER_LIMIT,):
        if device.limit_file and values[field] is None:
            if is_asleep(files, device.address):  # newer kernels refuse the read, and wake nothing
                return card._replace(is_asleep=True)
            raise Incomplete(f"{device.value_files[field]} gives no value")
    limit, default, lowest, highest = (
        max(0, values.get(field) or 0) // 1000
        for field in (POWER_LIMIT, "default_limit", "min_limit", "max_limit")
    )
    return card._replace(
        power_limit=limit, default_limit=default, min_limit=lowest, max_limit=highest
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
