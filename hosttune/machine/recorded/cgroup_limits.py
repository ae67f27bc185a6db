"""What a recorded cgroup's limits on memory and disks read, and what a write does to them."""

from hosttune.machine import limits
from hosttune.machine.ports import Unit

UNSET_TEXTS = {
    **{
        name: f"{limits.for_kernel(setting, limits.UNSET[setting])}\n"
        for setting, name in limits.SIZES.items()
    },
    limits.RATES_FILE: "",
}
_NO_RATES = dict.fromkeys(("rbps", "wbps", "riops", "wiops"), "max")


def written(name: str, before: str, text: str) -> str:
    """A write to io.max changes only the keys that it names. A disk without limits has no line."""
    if name != limits.RATES_FILE:
        return f"{text}\n"
    disks: dict[str, dict[str, str]] = {}
    for disk, *words in filter(None, map(str.split, [*before.splitlines(), text])):
        disks[disk] = disks.get(disk, _NO_RATES) | dict(word.partition("=")[::2] for word in words)
    return "".join(
        f"{disk} {' '.join(map('='.join, rates.items()))}\n"
        for disk, rates in sorted(disks.items())
        if rates != _NO_RATES
    )


def implied(cgroup: str, unit: Unit) -> dict[str, str]:
    """The files that a unit's stored limits give."""
    texts = {
        limits.path(cgroup, setting): f"{limits.for_kernel(setting, size)}\n"
        for setting in limits.SIZES
        if (size := limits.stored_size(unit, setting)) != limits.UNSET[setting]
    }
    for setting in limits.DIRECTIONS if unit.disk_limits else ():
        path = limits.path(cgroup, setting)
        for disk, rate in limits.stored_rates(unit, setting).items():
            line = limits.for_kernel(setting, rate, disk)
            texts[path] = written(limits.RATES_FILE, texts.get(path, ""), line)
    return texts
