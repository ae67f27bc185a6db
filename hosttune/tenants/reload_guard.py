"""Which containers a `systemctl daemon-reload` could cut off from their GPUs."""

from collections.abc import Iterable
from dataclasses import dataclass

from hosttune.errors import Incomplete
from hosttune.machine import cgroups, container_gpus
from hosttune.machine.ports import Container, Files, Machine


@dataclass(frozen=True, order=True)
class Foreign:
    """A container of an engine that hosttune does not talk to."""

    engine: str
    id: str

    @property
    def name(self) -> str:
        return f"{self.engine} container {self.id[:12]}"


def legacy_gpu_containers(machine: Machine) -> list[str]:
    try:
        running = [item for item in machine.containers.list() if item.running]
        inspected = filter(None, [machine.containers.inspect(item.id) for item in running])
    except Incomplete as error:
        # Podman's containers need no daemon, and with live-restore Docker's run on without theirs.
        any_running = any(cgroups.container_scopes(machine.files))
        return [f"unknown ({error.problems[0].what})"] if any_running else []
    names = sorted(each.name for each in inspected if container_gpus.is_cut_off_by_reload(each))
    return names + [each.name for each in foreign_gpu_containers(machine.files, running)]


def foreign_gpu_containers(files: Files, known: Iterable[Container]) -> list[Foreign]:
    """A reload reaches every engine's containers, and hosttune talks to one engine only."""
    ids = {container.id for container in known}
    return sorted(
        Foreign("Podman" if "/libpod-" in cgroup else "Docker", container_id)
        for cgroup, container_id in cgroups.container_scopes(files)
        if container_id not in ids and container_gpus.may_use_gpu(files, cgroup)
    )
