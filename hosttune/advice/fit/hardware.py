"""The machine's cards and RAM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from hosttune.errors import Incomplete, Refused
from hosttune.machine import meminfo, pci
from hosttune.machine.ports import Files, Machine, read_number, read_text
from hosttune.quantities import format_size

_GIVE_VRAM = "give each card's memory and their number, as in `--vram 24GiB --gpus 2`"


@dataclass(frozen=True)
class Cards:
    number: int
    vram: int  # of each
    is_apu: bool = False  # graphics inside the processor
    shared: int = 0  # what each takes from the host's RAM


@dataclass(frozen=True)
class Ram:
    """Each is None where the machine does not say."""

    total: int | None
    available: int | None


def read_cards(
    machine: Machine,
    number: int | None,
    rank: Callable[[Cards], tuple[bool, int]],
    notes: list[str],
) -> Cards:
    """The cards that rank highest, or the largest `number` of them.

    An even split fills the smallest card first, and no server mixes two makers' cards.
    """
    failures: list[str] = []
    amd = _amd_gpus(machine.files)
    apu = next((gpu for gpu in amd if gpu.is_apu), None)
    makers = [_nvidia_sizes(machine, failures), [gpu.vram for gpu in amd if not gpu.is_apu]]
    choices = [
        Cards(taken, size)
        for sizes in makers
        for taken, size in enumerate(sorted(sizes, reverse=True), start=1)
        if number is None or taken == min(number, len(sizes))
    ]
    # The graphics inside an AMD processor must not stand in for cards that failed to answer.
    if failures and not makers[0]:
        raise Incomplete(failures[0], _GIVE_VRAM)
    if apu and not choices:
        if apu.shared:
            notes.append("the GPU is inside the processor, and shares this memory with the host")
        choices = [replace(apu, number=min(apu.number, number or apu.number))]
    elif apu:
        notes.append(
            "the GPU inside the processor is not counted beside a card; to plan for it, give "
            f"`--vram {apu.vram >> 20}MiB`"
        )
    if not choices:
        raise Refused("this machine has no NVIDIA or AMD card", _GIVE_VRAM)
    best = max(choices, key=rank)
    notes += [f"{failure}, so it is not counted" for failure in failures]
    sizes = [format_size(size) for sizes in makers for size in sizes]
    if len(set(sizes)) > 1:
        notes.append(
            f"this machine's cards differ ({', '.join(sizes)}), and a split is limited by its "
            "smallest card"
        )
    elif not number and best.number < max(map(len, makers)):
        notes.append(f"{best.number} of this machine's cards leave more room than all of them")
    if number and number > best.number:
        notes.append(f"this machine has only {best.number} of the {number} cards")
    return replace(best, number=number or best.number)


def _nvidia_sizes(machine: Machine, failures: list[str]) -> Sequence[int]:
    try:
        cards = machine.gpus.read(with_memory=True)
    except Incomplete as error:
        failures += [str(error)] if pci.nvidia_cards(machine.files) else []
        return []
    for card in cards:
        if card.error or not card.memory:
            failures.append(f"GPU {card.number}: {card.error or 'its memory is not known'}")
    return [card.memory for card in cards if card.memory > 0 and not card.error]


def _amd_gpus(files: Files) -> list[Cards]:
    gpus, mi300a = [], []
    for folder in (f"{pci.PCI}/{address}" for address in sorted(files.list(pci.PCI))):
        vram = read_number(files, f"{folder}/{pci.AMD_MEMORY}") or 0
        shared = read_number(files, f"{folder}/{pci.AMD_SHARED_MEMORY}") or 0
        if max(vram, shared) <= 0:
            continue
        if (device := read_text(files, f"{folder}/device")) == pci.MI300A:
            mi300a.append((vram, shared))
        elif vram > 0:
            gpus.append(_apu(files, vram, shared) if pci.is_amd_apu(device) else Cards(1, vram))
    return [_mi300a(files, len(mi300a), *min(mi300a)), *gpus] if mi300a else gpus


def _mi300a(files: Files, number: int, vram: int, shared: int) -> Cards:
    """Each reports the whole host's pool, which the driver divides among them."""
    each = _within_ram(files, max(shared, vram * number)) // number
    return Cards(number, each, is_apu=True, shared=each)


def _apu(files: Files, set_aside: int, shared: int) -> Cards:
    """The driver gives a server the larger of the two pools, and never both."""
    shared = _within_ram(files, shared)
    return Cards(1, max(shared, set_aside), is_apu=True, shared=shared if shared > set_aside else 0)


def _within_ram(files: Files, size: int) -> int:
    """A kernel argument can allow more than the host has."""
    return min(size, meminfo.total_bytes(files) or size)


def read_ram(files: Files) -> Ram:
    return Ram(meminfo.total_bytes(files) or None, meminfo.available_bytes(files))
