"""The files through which another program can undo the shield. A thread's affinity has none."""

from collections.abc import Sequence

from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups
from hosttune.settings.shield import interrupts, kernel_work


def files_behind(key: Key, entry: Entry) -> Sequence[str]:
    if key.setting in cgroups.FILES and entry.cgroup:
        return [cgroups.request_path(entry.cgroup, key.setting)]
    if key.setting == interrupts.AFFINITY:
        as_list = interrupts.affinity_path(key.target)
        return [as_list, as_list.removesuffix("_list")]
    if key.setting == kernel_work.MASK and key.target in kernel_work.MASKS:
        return [kernel_work.MASKS[key.target]]
    return []
