"""What a recording holds of the strangers and of the kernel's work."""

from collections.abc import Iterator

from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, Files
from hosttune.machine.processes import affinity
from hosttune.settings.shield import interrupts, kernel_work


def record(files: Files) -> dict[str, str]:
    paths = [*kernel_work.MASKS.values(), *_cgroup_paths(files, "")]
    for number in interrupts.numbers(files):
        paths += [interrupts.affinity_path(number), *interrupts.description_paths(number)]
    threads = [thread.id for thread in kernel_work.root_threads(files)]
    paths += (f"/proc/{thread}/stat" for thread in threads)
    texts = {path: text for path in paths if (text := files.read(path)) is not None}
    for thread in threads:
        texts[f"/proc/{thread}/status"] = f"Cpus_allowed_list:\t{affinity(files, thread)}\n"
    return texts | ({kernel_work.ROOT_THREADS: "\n".join(threads) + "\n"} if threads else {})


def _cgroup_paths(files: Files, parent: str) -> Iterator[str]:
    """Those of units and containers are recorded with them."""
    for cgroup in cgroups.children(files, parent):
        if cgroup.endswith(".slice"):
            yield from _cgroup_paths(files, cgroup)
        elif not cgroup.endswith((".service", ".mount", ".socket", ".swap")):
            yield cgroups.request_path(cgroup, CPUS)
            yield f"{cgroups.ROOT}{cgroup}/cgroup.events"
