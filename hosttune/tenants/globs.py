"""Which lane a unit or a VM belongs to, by its name."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from hosttune.config.values import is_guests_scope
from hosttune.kinds import VMS
from hosttune.layout.model import Lane
from hosttune.machine import cgroups


def lanes_matching(
    name: str, lanes: Iterable[Lane], patterns_of: Callable[[Lane], Sequence[str]]
) -> list[Lane]:
    """A whole name outranks every glob. More than one lane means that globs conflict."""
    fitting = [lane for lane in lanes if any(fnmatchcase(name, p) for p in patterns_of(lane))]
    return [lane for lane in fitting if name in patterns_of(lane)] or fitting


def lanes_of_unit(name: str, lanes: Sequence[Lane]) -> list[Lane]:
    if named := [lane for lane in lanes if name in lane.units]:
        return named
    is_lanes_slice = name.endswith(".slice") and re.match(r"hosttune[.-]", name)
    if name == "-.slice" or is_lanes_slice or is_guests_scope(name):
        return []
    return lanes_matching(name, lanes, lambda lane: lane.unit_globs)


def lanes_of_vm(name: str, lanes: Sequence[Lane]) -> list[Lane]:
    return lanes_matching(name, lanes, lambda lane: [*(lane.value(VMS) or ())])


def birthplaces(glob: str) -> Iterator[str]:
    """The cgroups in which systemd starts the units of a glob, unless they name another slice."""
    plain = re.split(r"[*?[]", glob)[0]
    template, at, _ = plain.partition("@")
    if glob.endswith(".slice"):
        parent = plain.rpartition("-")[0]
        yield cgroups.slice_cgroup(f"{parent}.slice") if parent else ""
    elif at:
        escaped = template.replace("\\", r"\x5c").replace("-", r"\x2d")
        yield cgroups.slice_cgroup(f"system-{escaped}.slice")
    else:
        yield f"/{cgroups.DEFAULT_SLICE}"
