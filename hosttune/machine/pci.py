"""Where cards sit, from /sys and /proc alone: no call into a driver."""

import re

from hosttune.config.model import GpuKey
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.machine.ports import Files, read_number, read_text
from hosttune.topology import AMD, INTEL, NOWHERE, NVIDIA, Topology

PCI = "/sys/bus/pci/devices"
DRIVER_CARDS = "/proc/driver/nvidia/gpus"
ARCHITECTURE = "/proc/sys/kernel/arch"
VENDOR_IDS = {NVIDIA: "10de", AMD: "1002", INTEL: "8086"}
AMD_MEMORY = "mem_info_vram_total"  # in bytes
AMD_SHARED_MEMORY = "mem_info_gtt_total"
MI300A = "0x74a0"  # an APU with no memory of its own, whose id is among the cards'

# The PCI ids of the GPUs inside AMD's processors. Its cards have theirs between the two ranges.
_AMD_APU_IDS = re.compile("(0x)?(1[0-9a-f]|9[6-9])[0-9a-f]{2}")
_X86_NAMES = ("x86", "intel", "amd", "acpi-cpufreq")
_DISPLAY_CLASS = "0x03"
_VENDOR_BY_ID = {number: vendor for vendor, number in VENDOR_IDS.items()}


def nvidia_cards(files: Files) -> list[str]:
    """PCI addresses in order. The driver's own list leaves out cards passed through to a guest."""
    return sorted(files.list(DRIVER_CARDS)) or [
        address
        for address in sorted(files.list(PCI))
        if vendor_at(files, address) == NVIDIA
        and read_text(files, f"{PCI}/{address}/class").startswith(_DISPLAY_CLASS)
    ]


def vendor_at(files: Files, address: str) -> str:
    """Empty for any but the makers of GPUs."""
    return _VENDOR_BY_ID.get(read_text(files, f"{PCI}/{address}/vendor").removeprefix("0x"), "")


def address_of(files: Files, key: GpuKey) -> str | None:
    if key.by == "pci":
        return key.value if files.list(f"{PCI}/{key.value}") else None
    for number, address in enumerate(nvidia_cards(files)):
        if key.value == (str(number) if key.by == "index" else uuid_at(files, address)):
            return address
    return None


def uuid_at(files: Files, address: str) -> str:
    match = re.search(r"GPU-[0-9a-f-]{36}", _information(files, address))
    return match[0] if match else ""


def minor_at(files: Files, address: str) -> str:
    """The N of the card's /dev/nvidiaN, or "" while the driver is not loaded."""
    match = re.search(r"^Device Minor:\s*([0-9]+)", _information(files, address), re.MULTILINE)
    return match[1] if match else ""


def minors(files: Files) -> dict[str, str]:
    """By address. Where the driver does not say, the usual order is assumed."""
    return {a: minor_at(files, a) or str(index) for index, a in enumerate(nvidia_cards(files))}


def _information(files: Files, address: str) -> str:
    """Reading it may wake a suspended card, so it is read only where a name needs it."""
    return read_text(files, f"{DRIVER_CARDS}/{address}/information")


def node_of(files: Files, address: str) -> int:
    node = read_number(files, f"{PCI}/{address}/numa_node")
    return NOWHERE if node is None else node


def gpu_memory_nodes(files: Files, topology: Topology) -> CpuSet:
    """On Grace and POWER9, a card's memory is a NUMA node without CPUs.

    On x86 such a node is something else, like CXL or persistent memory.
    """
    cpuless = topology.memory_nodes - CpuSet({core.node for core in topology.cores} - {NOWHERE})
    if not cpuless or not nvidia_cards(files):
        return EMPTY
    # Not every kernel or recording names the architecture, but a cpufreq driver shows it too.
    names = [read_text(files, ARCHITECTURE), *(policy.driver for policy in topology.policies[:1])]
    return EMPTY if any(name.startswith(_X86_NAMES) for name in names) else cpuless


def is_amd_apu(device_id: str) -> bool:
    return bool(_AMD_APU_IDS.fullmatch(device_id))
