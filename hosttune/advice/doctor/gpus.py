"""doctor's checks of GPU containers, and of the driver's persistence daemon."""

import shlex
from collections.abc import Iterator, Sequence

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, Skipped, edit, sudo, systemctl
from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, listed
from hosttune.machine import cgroups, container_gpus, pci
from hosttune.machine.ports import CPUS, POWER_LIMIT, Container
from hosttune.machine.unit_sources import in_force, words_of
from hosttune.settings.gpus.cards import Cards
from hosttune.tenants.reload_guard import Foreign, foreign_gpu_containers
from hosttune.topology import NVIDIA

PERSISTENCED = "nvidia-persistenced"

_OFF, _ON = "--no-persistence-mode", "--persistence-mode"


def cut_off_by_reload(exam: Exam) -> list[str]:
    own = filter(container_gpus.is_cut_off_by_reload, exam.running)
    return [each.name for each in own] + [each.name for each in _foreign(exam)]


def _foreign(exam: Exam) -> list[Foreign]:
    """A container that the engine did not list is another's only if the engine was fully read."""
    sees_all = exam.is_live and not exam.engine.unread
    return foreign_gpu_containers(exam.files, exam.engine.containers) if sees_all else []


def legacy_gpu(exam: Exam) -> Answers:
    exam.require_systemd()
    for foreign in _foreign(exam):
        yield Finding(
            foreign.name,
            f"{foreign.name} has a GPU, and hosttune cannot ask that engine how it got it",
            "if it came through the legacy hook, a `systemctl daemon-reload` can take it away",
            "see that the container was started with --device=nvidia.com/gpu=...",
            sudo(foreign.engine.lower(), "ps"),
        )
    yield from exam.require_engine()
    for container in filter(container_gpus.is_cut_off_by_reload, exam.running):
        cards = container.gpus or ("all",)
        devices = shlex.join(f"--device=nvidia.com/gpu={card}" for card in cards)
        yield Finding(
            container.name,
            f"container {container.name} gets its GPU through the legacy hook",
            "systemd does not know of that access, so a `systemctl daemon-reload`, which most "
            "package upgrades run, can take the GPU away until the container restarts",
            f"write a CDI spec, and recreate the container with {devices} in place of --gpus or "
            "the nvidia runtime",
            sudo("nvidia-ctk", "cdi", "generate", "--output=/etc/cdi/nvidia.yaml"),
        )


def limited_vendor_ids(exam: Exam) -> set[str]:
    """The PCI ids of the vendors on whose cards the config sets a limit."""
    cards, vendors = Cards(exam.machine), set[str]()
    for key in (gpu.key for gpu in exam.card_keys if gpu.value(POWER_LIMIT)):
        vendors |= {NVIDIA} if cards.is_for_nvidia(key) else {c.vendor for c in cards.named(key)}
    return {pci.VENDOR_IDS[vendor] for vendor in vendors}


def persistence_off(exam: Exam) -> Answers:
    exam.require_host()
    configs = (gpu for gpu in exam.card_keys if any(map(gpu.value, gpu.settings)))
    # `all` is not looked into: where it is another vendor's, NVIDIA's daemon is not there.
    cards = Cards(exam.machine)
    if not any(gpu.key.by == "all" or cards.is_for_nvidia(gpu.key) for gpu in configs):
        return
    unit = f"{PERSISTENCED}.service"
    has_unit = exam.machine.units.available and exam.sources.fragment(unit)
    directives = in_force(exam.sources.directives(unit)) if has_unit else []
    starts = [d for d in directives if d.key == "ExecStart" and _switches_off(words_of(d.value))]
    running = [*exam.processes.named(PERSISTENCED)]
    why = (
        "each time it starts it switches persistence off, and until the next pass an idle card "
        "forgets its power limit"
    )
    if starts and (running or _will_run(exam, unit)):
        saw = f"{unit} passes {_OFF} ({starts[-1].path}:{starts[-1].line})"
    elif any(_switches_off(process.arguments) for process in running):
        saw = f"{PERSISTENCED} is running with {_OFF}"
    else:
        return
    if has_unit:
        command = f"{systemctl('edit --full', unit)} && {systemctl('restart', unit)}"
    else:
        command = sudo("grep", "-rl", "-e", _OFF, "/etc")
    fix = f"remove {_OFF} from its command line, and restart it"
    yield Finding(unit, saw, why, fix, command, reloads=bool(has_unit))


def _switches_off(words: Sequence[str]) -> bool:
    """The last of the two options counts."""
    return [word for word in words if word in (_ON, _OFF)][-1:] == [_OFF]


def _will_run(exam: Exam, unit: str) -> bool:
    state = exam.host.states([unit])[unit]
    return state.active or state.enabled or bool(state.started_by)


def gpu_numa(exam: Exam) -> Answers:
    cores, online = exam.topology.cores, exam.topology.online
    nodes = {core.node for core in cores if core.cpus & online}
    yield from _without_gpu_memory(exam)
    if len(nodes) < 2:
        return
    yield from exam.require_engine()
    unplaced = []
    for container in exam.running:
        try:
            found = [*_cards(exam, container)]
        except Incomplete as error:
            yield Incomplete(f"the GPUs of container {container.name} cannot be found: {error}")
            continue
        cards = {address: pci.node_of(exam.files, address) for _, address in found if address}
        if unknown := [name for name, address in found if not address]:
            unplaced.append(f"{listed(unknown)} of container {container.name}")
            continue
        lanes = exam.lanes_of(container) if cards else []
        cpus = lanes[0].cpus if len(lanes) == 1 else _own_cpus(exam, container)
        own = {core.node for core in cores if core.cpus & cpus}
        near = set(cards.values())
        # One near card is enough: a container that is given all of them often uses one.
        if cards and own and near <= nodes and not near & own:
            yield Finding(
                container.name,
                f"container {container.name} is pinned to CPUs {cpus} on NUMA node {CpuSet(own)}, "
                f"and its GPU ({listed(cards)}) is on node {CpuSet(near)}",
                "every transfer to the card crosses the link between the nodes",
                f'put it in a lane with `cores: {{near_gpu: "{min(cards)}"}}`',
                edit(exam.config_path),
            )
    if unplaced:
        raise Skipped(f"nothing says which card holds {listed(unplaced)}")


def _without_gpu_memory(exam: Exam) -> Answers:
    needed = pci.gpu_memory_nodes(exam.files, exam.topology)
    for container in exam.running if needed else ():
        for lane in exam.lanes_of(container) if container.gpus else ():
            if lane.memory_nodes and not lane.memory_nodes & needed:
                yield Finding(
                    container.name,
                    f"container {container.name} has a GPU, and lane {lane.name} allows it only "
                    f"memory node {lane.memory_nodes}, without the GPUs' own ({needed})",
                    "on this kind of machine a card's memory is a NUMA node, and CUDA fails "
                    "where it is left out",
                    f"add node {needed} to the lane's `memory_nodes`, or write `local`",
                    edit(exam.config_path),
                )


def _own_cpus(exam: Exam, container: Container) -> CpuSet:
    return cgroups.effective(exam.files, container.cgroup, CPUS)


def _cards(exam: Exam, container: Container) -> Iterator[tuple[str, str | None]]:
    """Names with PCI addresses. The driver is asked only for a UUID that /proc does not show."""
    for name, address in container_gpus.addresses(exam.files, container):
        if not address and name.startswith("GPU-"):
            address = next(
                (c.pci for c in exam.machine.gpus.read() if c.uuid.startswith(name)), None
            )
        yield name, address
