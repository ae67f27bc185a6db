"""Machine -> Recording. It lists what it takes, so that no secret can ride along."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from hosttune.config.values import is_guests_scope
from hosttune.errors import Incomplete
from hosttune.machine import (
    cgroups,
    counters,
    cpufreq,
    disks,
    docker_parents,
    hwmon_gpus,
    kernel_work,
    kubelet,
    libvirt,
    limits,
    meminfo,
    mounts,
    pci,
    resctrl,
    sensors,
    sysfs,
    thermometers,
)
from hosttune.machine.own_files import OwnFiles
from hosttune.machine.ports import (
    BOOT_ID_PATH,
    BORROWERS_PATH,
    CPUS,
    LEDGER_PATH,
    LOANS_PATH,
    SPARE_LEDGER_PATH,
    TARGETS_PATH,
    Container,
    Files,
    Machine,
    NoGpuDriver,
    Unit,
)
from hosttune.machine.processes import affinity
from hosttune.machine.recorded.format import Recording, container_cgroup, unit_cgroup
from hosttune.topology import Card

COMPOSE_LABELS = ("com.docker.compose.project", "com.docker.compose.service")
TIMER = "hosttune.timer"

_MACHINE_FILES = (
    *(f"{sysfs.CPU}/{name}" for name in ("online", "present", "possible", "offline", "isolated")),
    f"{sysfs.CPU}/smt/control",
    sysfs.RELEASE,
    pci.ARCHITECTURE,
    *(f"{sysfs.NODE}/{name}" for name in ("online", "has_memory", "has_cpu")),
    "/sys/devices/cpu_core/cpus",
    sysfs.EFFICIENCY_CPUS,
)
_CPU_FILES = (
    "topology/thread_siblings_list",
    "topology/core_cpus_list",
    "topology/physical_package_id",
    "cpu_capacity",
    "acpi_cppc/highest_perf",
)
_CARD_FILES = ("vendor", "device", "class", "numa_node", "power/runtime_status", "power/control")
# The rest of /proc/cpuinfo is left out: on some boards it holds a serial number.
_CPUINFO_FIELDS = ("model name", "flags")

Section = TypeVar("Section")


def record_files(files: Files) -> Recording:
    sysfs.read_topology(files)  # fails here, not in whoever opens the recording
    texts = _read_all(files, _hardware_paths(files))
    fields = {name: sysfs.read_cpuinfo(files, name) for name in _CPUINFO_FIELDS}
    if cpuinfo := "".join(f"{name}\t: {value}\n" for name, value in fields.items() if value):
        texts[sysfs.CPUINFO] = cpuinfo
    for address in files.list(pci.DRIVER_CARDS):
        uuid, minor = pci.uuid_at(files, address), pci.minor_at(files, address)
        information = f"GPU UUID: {uuid}\nDevice Minor: {minor}\n"
        texts[f"{pci.DRIVER_CARDS}/{address}/information"] = information
    for device in hwmon_gpus.find(files):
        texts |= _card_files(files, device)
    return Recording(texts)


def _card_files(files: Files, device: hwmon_gpus.Device) -> dict[str, str]:
    """A value that cannot be had without waking the card is empty, as one that failed is."""
    nodes = (f"drm/{node}/dev" for node in hwmon_gpus.render_nodes(files, device.address))
    own = (f"{pci.PCI}/{device.address}/{name}" for name in (*_CARD_FILES, *nodes))
    texts = _read_all(files, own) | {f"{device.folder}/name": f"{device.driver}\n"}
    (card,) = hwmon_gpus.read_cards(files, [device])
    for field, name in device.value_files.items():
        if name in files.list(device.folder):
            value = "" if card.is_asleep or card.error else getattr(card, field) * 1000
            texts[f"{device.folder}/{name}"] = f"{value}\n"
    if sensor := hwmon_gpus.sensor_of(files, device):
        path = f"{device.folder}/{sensor}_input"
        texts[path] = "\n" if card.is_asleep or card.error else files.read(path) or "\n"
    return texts


def record_machine(
    machine: Machine, labels: Collection[str], units: Collection[str]
) -> tuple[Recording, dict[str, str]]:
    """The recording, and why each section that it lacks could not be read."""
    gaps: dict[str, str] = {}

    def section(name: str, read: Callable[[], Section]) -> Section | None:
        try:
            return read()
        except Incomplete as error:
            gaps[name] = str(error)
            return None

    recording = replace(
        record_files(machine.files),
        containers=section("containers", lambda: _containers(machine, {*labels, *COMPOSE_LABELS})),
        units=section("units", lambda: _units(machine, units)) if machine.units.available else None,
        gpus=section("gpus", lambda: _nvidia_cards(machine)),
    )
    offered = (machine.files.read(cgroups.CONTROLLERS) or "").split()
    used = [name for name in ("cpuset", "io", "memory") if name in offered]
    recording.files[cgroups.CONTROLLERS] = f"{' '.join(used)}\n" if used else ""
    recording.files.update(_read_all(machine.files, _state_paths(recording)))
    recording.files.update(_running_state(machine.files))
    recording.files.update(_limits(machine.files, ""))
    for name in cgroups.lane_slices(machine.files):
        if cgroups.populated(machine.files, cgroup := cgroups.slice_cgroup(name)):
            recording.files[f"{cgroups.ROOT}{cgroup}/cgroup.events"] = "populated 1\n"
    return recording, gaps


def _nvidia_cards(machine: Machine) -> list[Card] | None:
    try:
        return [*machine.gpus.read(with_memory=True)]
    except NoGpuDriver:
        if pci.nvidia_cards(machine.files) or not hwmon_gpus.find(machine.files):
            raise
        return None  # its cards are all another vendor's, so nothing is missing


def _containers(machine: Machine, labels: Collection[str]) -> list[Container]:
    return [
        replace(
            container,
            created=listed.created,
            labels={key: value for key, value in container.labels.items() if key in labels},
        )
        for listed in sorted(machine.containers.list(), key=lambda item: item.name)
        if (container := machine.containers.inspect(listed.id))
    ]


def _units(machine: Machine, named: Collection[str]) -> dict[str, Unit]:
    loaded = (name for name in machine.units.list(with_scopes=True) if not is_guests_scope(name))
    names = sorted({*loaded, *named, TIMER} - {"-.slice"})
    return {
        name: replace(unit, id="" if unit.id == name else unit.id)
        for name, unit in machine.units.show(names).items()
        if unit.load_state != "not-found"
    }


def _hardware_paths(files: Files) -> Iterator[str]:
    yield from _MACHINE_FILES
    for cpu in sysfs.numbered(files, sysfs.CPU, "cpu"):
        folder = f"{sysfs.CPU}/cpu{cpu}"
        yield from (f"{folder}/{name}" for name in _CPU_FILES)
        for index in sysfs.numbered(files, f"{folder}/cache", "index"):
            cache = f"{folder}/cache/index{index}"
            if (files.read(f"{cache}/level") or "").startswith("3"):
                yield from (f"{cache}/level", f"{cache}/shared_cpu_list")
    for paths in (cpufreq.snapshot_paths, thermometers.cpu_paths, resctrl.snapshot_paths):
        yield from paths(files)
    yield from (f"{zone}/name" for zone in sensors.package_zones(files))
    for node in sysfs.numbered(files, sysfs.NODE, "node"):
        yield f"{sysfs.NODE}/node{node}/cpulist"
    for address in pci.nvidia_cards(files):
        yield from (f"{pci.PCI}/{address}/{name}" for name in ("vendor", "class", "numa_node"))
    for folder in (f"{pci.PCI}/{address}" for address in files.list(pci.PCI)):
        if {pci.AMD_MEMORY, pci.AMD_SHARED_MEMORY}.intersection(files.list(folder)):
            names = (pci.AMD_MEMORY, pci.AMD_SHARED_MEMORY, "device")
            yield from (f"{folder}/{name}" for name in names)


def _state_paths(recording: Recording) -> Iterator[str]:
    yield from (BOOT_ID_PATH, LEDGER_PATH, SPARE_LEDGER_PATH, TARGETS_PATH)
    yield from (LOANS_PATH, BORROWERS_PATH)
    groups = {container_cgroup(container) for container in recording.containers or ()}
    groups |= {unit_cgroup(name, unit) for name, unit in (recording.units or {}).items()}
    groups |= {parent for group in groups for parent in cgroups.ancestors(group)}
    for group in groups - {""}:
        yield from (cgroups.request_path(group, setting) for setting in cgroups.FILES)


def _running_state(files: Files) -> dict[str, str]:
    """The strangers, the kernel's own work, the VMs and the disks."""
    paths = [meminfo.MEMINFO, *kernel_work.MASKS.values(), *_plain_cgroup_paths(files, "")]
    for number in kernel_work.interrupt_numbers(files):
        paths += [kernel_work.affinity_path(number), kernel_work.node_path(number)]
        paths += kernel_work.description_paths(number)
    threads = [thread.id for thread in kernel_work.root_threads(files)]
    texts = _read_all(files, [*paths, *(f"/proc/{thread}/stat" for thread in threads)])
    for thread in threads:
        texts[f"/proc/{thread}/status"] = f"Cpus_allowed_list:\t{affinity(files, thread)}\n"
    if threads:
        texts[kernel_work.ROOT_THREADS] = "\n".join(threads) + "\n"
    texts |= docker_parents.record(files) | kubelet.record(files) | dict(disks.record(files))
    excerpts = (OwnFiles(files).record(), libvirt.record(files), resctrl.snapshot_excerpts(files))
    texts |= {path: text for each in excerpts for path, text in each.items()}
    if lines := mounts.excerpt(files):
        texts[mounts.MOUNTS] = texts.get(mounts.MOUNTS, "") + lines
    return texts


def _limits(files: Files, parent: str) -> dict[str, str]:
    """The limits on memory and disks, and the use that they are set by."""
    texts: dict[str, str] = {}
    for cgroup in cgroups.children(files, parent):
        if counters.is_folder(cgroup):
            texts |= _limits(files, cgroup)
        if is_guests_scope(name := cgroup.rpartition("/")[2]):
            texts |= OwnFiles(files).record_overrides(name, limits.SIZES)
        if not cgroup.endswith((".mount", ".socket", ".swap")):
            texts |= limits.record(files, cgroup)
    return texts


def _plain_cgroup_paths(files: Files, parent: str) -> Iterator[str]:
    """Those of units and containers are recorded with them."""
    for cgroup in cgroups.children(files, parent):
        if cgroup.endswith(".slice"):
            yield from _plain_cgroup_paths(files, cgroup)
        elif not cgroup.endswith((".service", ".mount", ".socket", ".swap")):
            yield cgroups.request_path(cgroup, CPUS)
            yield f"{cgroups.ROOT}{cgroup}/cgroup.events"


def _read_all(files: Files, paths: Iterable[str]) -> dict[str, str]:
    return {path: text for path in paths if (text := files.read(path)) is not None}
