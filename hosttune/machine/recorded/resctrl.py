"""resctrl in a recording. It refuses and rounds as the kernel's rdtgroup.c and ctrlmondata.c do.

The reasons in `last_cmd_status` are the kernel's, word for word. Of a group's files, only
`schemata` and `cpus_list` can be written.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import BadValue, Incomplete, KernelRefusal
from hosttune.machine import resctrl
from hosttune.machine.ports import read_number, read_text
from hosttune.machine.recorded.files import RecordedFiles
from hosttune.machine.resctrl import CPUS_LIST, DEFAULT, MODE, PSEUDO_LOCKED, SCHEMATA, path
from hosttune.machine.sysfs import CPU, read_list, read_release

_SHAREABLE, _EXCLUSIVE, _LOCK_SETUP = "shareable", "exclusive", "pseudo-locksetup"
# No file gives AMD's top value. This is the lowest that its processors have.
_AMD_TOP = 2048
_KEEPS_RATES_FROM = (6, 12)  # an older kernel is taken to lack the backport


class _Refusal(Exception):
    def __init__(self, reason: str = "ok", number: int = errno.EINVAL) -> None:
        self.reason, self.number = reason, number


class RecordedResctrl:
    def __init__(self, files: RecordedFiles) -> None:
        self.files = files
        if files.list(resctrl.INFO):
            with suppress(Incomplete):  # whoever reads the damaged file reports it
                self._follow_hotplug()

    def lock(self) -> AbstractContextManager[None]:
        return nullcontext()

    def make_group(self, name: str) -> None:
        with self._command("making the group"):
            mount = resctrl.read_mount(self.files)
            if not mount or name in self.files.list(resctrl.ROOT):
                raise _Refusal(number=errno.EEXIST if mount else errno.ENOENT)
            if 1 + len(resctrl.live_groups(self.files)) >= mount.most_groups:
                raise _Refusal("Out of CLOSIDs", errno.ENOSPC)
            schemata = {cell: self._first_value(*cell) for cell in mount.default}
            self._put(name, SCHEMATA, resctrl.format_schemata(schemata))
            self._put(name, MODE, _SHAREABLE)
            self._put(name, CPUS_LIST, EMPTY)

    def remove_group(self, name: str) -> None:
        with self._command("removing the group"):
            if name not in resctrl.group_names(self.files):
                raise _Refusal(number=errno.ENOENT)
            self.files.remove_tree(f"{resctrl.ROOT}/{name}")
            self._follow_hotplug()

    def write(self, group: str, file: str, text: str) -> None:
        with self._command(f"writing {file}"):
            if self.files.read(path(group, file)) is None:
                raise _Refusal(number=errno.ENOENT)
            {SCHEMATA: self._write_schemata, CPUS_LIST: self._write_cpus}[file](group, text)

    @contextmanager
    def _command(self, action: str) -> Iterator[None]:
        try:
            yield
        except _Refusal as refusal:
            if refusal.number in (errno.EINVAL, errno.ENOSPC):  # the others never reach resctrl
                self.files.put(resctrl.LAST_STATUS, f"{refusal.reason}\n")
            what = f"{action}: {os.strerror(refusal.number)}"
            raise KernelRefusal(what, refusal.number) from None
        self.files.put(resctrl.LAST_STATUS, "ok\n")

    def _put(self, group: str, file: str, value: object) -> None:
        self.files.put(path(group, file), f"{value}\n")

    def _mode(self, group: str) -> str:
        return read_text(self.files, path(group, MODE)) or _SHAREABLE

    # CPUs.

    def _online(self) -> CpuSet:
        return read_list(self.files, f"{CPU}/online")

    def _follow_hotplug(self) -> None:
        """An offline CPU is in no group, and the default group has those that no other has."""
        online = free = self._online()
        for group in resctrl.live_groups(self.files):
            cpus = resctrl.read_cpus(self.files, group) & online
            self._set_cpus(group, cpus)
            free -= cpus
        self._set_cpus(DEFAULT, free)

    def _set_cpus(self, group: str, cpus: CpuSet) -> None:
        self._put(group, CPUS_LIST, cpus)
        for monitor in resctrl.monitor_names(self.files, group):
            self._put(monitor, CPUS_LIST, resctrl.read_cpus(self.files, monitor) & cpus)

    def _write_cpus(self, group: str, text: str) -> None:
        if self._mode(group) in (PSEUDO_LOCKED, _LOCK_SETUP):
            raise _Refusal("Pseudo-locking in progress")
        try:
            cpus = CpuSet.parse_or_empty(text)
        except BadValue:
            raise _Refusal("Bad CPU list/mask") from None
        if cpus - self._online():
            raise _Refusal("Can only assign online CPUs")
        if group == DEFAULT and resctrl.read_cpus(self.files, DEFAULT) - cpus:
            raise _Refusal("Can't drop CPUs from default group")
        for other in resctrl.live_groups(self.files):
            self._set_cpus(other, resctrl.read_cpus(self.files, other) - cpus)
        self._set_cpus(group, EMPTY)  # a write empties the group's monitors
        self._set_cpus(group, cpus)
        self._follow_hotplug()

    # Masks and bandwidths.

    def _write_schemata(self, group: str, text: str) -> None:
        if self._mode(group) == PSEUDO_LOCKED:
            raise _Refusal("Resource group is pseudo-locked")
        schemata, staged = resctrl.read_schemata(self.files, group), {}
        for line in text.split("\n"):
            resource, colon, cells = line.lstrip().partition(":")
            if not cells:
                raise _Refusal(f"Missing '{resource}' value" if colon else "Missing ':'")
            if not any(resource == name for name, _ in schemata):
                raise _Refusal(f"Unknown or unsupported resource name '{resource}'")
            for cell in cells.removesuffix(";").split(";"):
                left, equals, value = cell.partition("=")
                if not equals or (cache := resctrl.parse_number(left, 10)) is None:
                    raise _Refusal("Missing '=' or non-numeric domain")
                if (resource, cache) not in schemata:
                    raise _Refusal()
                if (resource, cache) in staged:
                    raise _Refusal(f"Duplicate domain {cache}")
                staged[resource, cache] = (
                    self._mask(group, resource, cache, value.strip())
                    if resctrl.is_mask(resource)
                    else self._bandwidth(resource, value.strip())
                )
        self._put(group, SCHEMATA, resctrl.format_schemata(schemata | staged))

    def _mask(self, group: str, resource: str, cache: int, text: str) -> int:
        full, fewest, of_devices = self._mask_rules(resource)
        if (mask := resctrl.parse_number(text, 16)) is None:
            raise _Refusal(f"Non-hex character in the mask {text}")
        if mask > full or (fewest and not mask):
            raise _Refusal("Mask out of range")
        # Before 6.7 no file says so, and only AMD, which needs no bit at all, allows gaps.
        allows_gaps = read_number(self.files, f"{resctrl.INFO}/{resource}/sparse_masks")
        if mask != _first_run(mask) and fewest and not allows_gaps:
            raise _Refusal(f"The mask {mask:x} has non-consecutive 1-bits")
        if _first_run(mask).bit_count() < fewest:
            raise _Refusal(f"Need at least {fewest} bits in the mask")
        held = self._held(resource, cache, but=group)
        if mask & held[PSEUDO_LOCKED]:
            raise _Refusal("CBM overlaps with pseudo-locked region")
        if mask & held[_EXCLUSIVE]:
            raise _Refusal("Overlaps with exclusive group")
        if self._mode(group) == _EXCLUSIVE and mask & (held[_SHAREABLE] | of_devices):
            raise _Refusal("Overlaps with other group")
        return mask

    def _mask_rules(self, resource: str) -> tuple[int, int, int]:
        return (
            resctrl.read_info(self.files, resource, "cbm_mask", 16),
            resctrl.read_info(self.files, resource, "min_cbm_bits"),
            resctrl.read_info(self.files, resource, "shareable_bits", 16),
        )

    def _held(self, resource: str, cache: int, but: str | None = None) -> dict[str, int]:
        """By mode, the ways that groups have. Code and data lie in the same cache."""
        held = dict.fromkeys((_SHAREABLE, _EXCLUSIVE, PSEUDO_LOCKED), 0)
        for group in {DEFAULT, *resctrl.group_names(self.files)}:
            if group != but and (mode := self._mode(group)) in held:
                for (name, number), mask in resctrl.read_schemata(self.files, group).items():
                    held[mode] |= mask if (name[:2], number) == (resource[:2], cache) else 0
        return held

    def _bandwidth(self, resource: str, text: str) -> int:
        value, top = resctrl.parse_number(text, 10), self._top(resource)
        if value is None or value > resctrl.UNLIMITED_MIB:
            raise _Refusal(f"Invalid MB value {text}")
        granularity = max(1, resctrl.read_info(self.files, resource, "bandwidth_gran"))
        rounded_up = value + -value % granularity
        if top == resctrl.UNLIMITED_MIB:
            is_old = (read_release(self.files) or _KEEPS_RATES_FROM) < _KEEPS_RATES_FROM
            return rounded_up & resctrl.UNLIMITED_MIB if is_old else value
        lowest = resctrl.read_info(self.files, resource, "min_bandwidth")
        if not lowest <= value <= top:
            raise _Refusal(f"MB value {value} out of range [{lowest},{top}]")
        return rounded_up

    def _top(self, resource: str) -> int:
        if read_number(self.files, f"{resctrl.INFO}/{resource}/delay_linear"):
            return resctrl.UNLIMITED_MIB if "mba_MBps" in resctrl.mount_line(self.files) else 100
        default = resctrl.read_schemata(self.files, DEFAULT)
        return max(_AMD_TOP, *(value for (name, _), value in default.items() if name == resource))

    def _first_value(self, resource: str, cache: int) -> int:
        """A new group has full bandwidth, and the first run of the ways that nobody reserves."""
        if not resctrl.is_mask(resource):
            return self._top(resource)
        full, fewest, _ = self._mask_rules(resource)
        held = self._held(resource, cache)
        mask = _first_run(full & ~held[_EXCLUSIVE] & ~held[PSEUDO_LOCKED])
        if mask.bit_count() < fewest:
            raise _Refusal(f"No space on {resource}:{cache}", errno.ENOSPC)
        return mask


def _first_run(mask: int) -> int:
    """Its lowest bit, and those that follow without a gap."""
    return mask & ~(mask + (mask & -mask))
