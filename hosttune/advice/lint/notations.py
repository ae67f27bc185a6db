"""How each tool writes a value: whether some text is such a value, and which CPUs it names."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from hosttune.cpuset import EMPTY, CpuSet

# No machine has more CPUs than this, and the bound keeps an absurd range cheap to expand.
MOST_CPUS = 8192
LONGEST_LIST = 4096


@dataclass(frozen=True)
class Notation:
    noun: str
    pattern: str
    parse: Callable[[str], CpuSet] | None = None
    lone_number_is_count: bool = False

    def matches(self, text: str) -> bool:
        return re.fullmatch(self.pattern, text, re.ASCII | re.IGNORECASE | re.DOTALL) is not None

    def cpus(self, text: str) -> CpuSet:
        """The CPUs that a matching text names. Empty where that cannot be told."""
        if self.parse is None or len(text) > LONGEST_LIST:
            return EMPTY
        try:
            return self.parse(text)
        except ValueError:
            return EMPTY


def _number(digits: str) -> int:
    if abs(int(digits)) > MOST_CPUS:
        raise ValueError(digits)
    return int(digits)


def _list(text: str) -> CpuSet:
    if "!" in text or "/" in text:
        return EMPTY
    items = re.findall(r"(\d+)(?:(?:\s*-\s*|\.\.)(\d+)(?::(\d+))?)?", text)
    return CpuSet.union(
        CpuSet(range(_number(first), _number(last or first) + 1, _number(stride or "1")))
        for first, last, stride in items
    )


def _libvirt_list(text: str) -> CpuSet:
    """libvirt takes a CPU out again with `^`."""
    excluded = _list(",".join(re.findall(r"\^([\d-]+)", text)))
    return _list(text) - excluded


def _tuned_list(text: str) -> CpuSet:
    return _mask(text) if text.lower().startswith("0x") else _libvirt_list(text.replace("!", "^"))


def _vfio_list(text: str) -> CpuSet:
    return _mask(text[1:]) if text.startswith("M") else _list(text)


def _mask(text: str) -> CpuSet:
    return CpuSet(mask=int(text.replace(",", ""), 16))


def _taskset_operand(text: str) -> CpuSet:
    return _list(text) if text.startswith("-") else _mask(text)


def _proclist(text: str) -> CpuSet:
    return _list(text.lower().partition("proclist")[2].partition("]")[0])


def _interval(members: CpuSet, length: str, stride: str) -> CpuSet:
    """OpenMP's `x:length:stride`: copies of x, each moved on by the stride."""
    step, count = _number(stride or "1"), _number(length or "1")
    _number(str(members.highest + step * (count - 1)))
    shifts = (step * index for index in range(count))
    return CpuSet.union(
        CpuSet(mask=members.mask << shift if shift >= 0 else members.mask >> -shift)
        for shift in shifts
    )


def _places(text: str) -> CpuSet:
    if "!" in text:
        return EMPTY
    text = re.sub(r"[\s\\]", "", text)
    intervals = re.findall(r"(?:\{([^{}]*)\}|(\d+))(?::(\d+)(?::(-?\d+))?)?", text)
    return CpuSet.union(
        _interval(CpuSet([_number(number)]) if number else _places(place), length, stride)
        for place, number, length, stride in intervals
    )


# `{4..15}` is the shell's way to write a loop over a list.
_LIST = r"\{?\d[\d\s,:/.{}-]*(?<![:/.-])"
_NO_FRACTION = r"(?!.*\d\.\d)"
_MASK = r"(?:0x)?[\da-f][\da-f,]*"

LIST = Notation("core list", _NO_FRACTION + _LIST, _list)
# With a leading `+`, numactl counts within the process's own cpuset, and so follows the lane.
NUMACTL_LIST = Notation("core list", f"{_NO_FRACTION}!?{_LIST}", _list)
LIST_PER_RANK = Notation("core list", r"\d[\d\s,|-]*", _list)
OPEN_RANGE = Notation("core list", r"\d+(?:-\d*)?|-\d+", CpuSet.parse)
LIBVIRT_LIST = Notation("core list", r"[{^]?\d(?:[\d\s,^{}-]|\.\.)*(?<![.^-])", _libvirt_list)
TUNED_LIST = Notation("core list", r"[!^]?\d[\d\s,!^-]*(?<![!^-])|0x[\da-f,]+", _tuned_list)
# vfio-isolate writes C before CPUs, M before a mask, and N before NUMA nodes.
VFIO_LIST = Notation("core list", rf"C?\d[\d,-]*(?<!-)|(?-i:M){_MASK}", _vfio_list)
# To LXD and Incus, `4` is four CPUs and `4-4` is CPU 4.
LIST_OR_COUNT = Notation("core list", r"\d+(?:[,-] ?\d+)+", _list, lone_number_is_count=True)
# `cpu[2-5]` names some CPUs, but `cpu[0-9]` is how people write all of them.
LIST_IN_PATH = Notation("core list", rf"{LIST.pattern}|(?!\[0-9)\[\d-\d\]", _list)
NAMED_CPUS = Notation("core list", r"cpu\d+(?:\s*[,;]\s*cpu\d+)*", _list)
# isolcpus takes flags before its list.
FLAGGED_LIST = Notation("core list", r"(?:[a-z_]+,)*\d[\d,:/-]*(?<![:/-])", _list)
# Eight or more `f` stand for every CPU, and 0 for none.
KERNEL_MASK = Notation("CPU mask", rf"(?!(?:0x)?(?:[f,]{{8,}}|[0,]+)$){_MASK}", _mask)
# llama-bench takes several masks, to try in turn.
MASK = Notation("CPU mask", r"(?:0x)?[\da-f][\da-fx,]*", _mask)
TASKSET_OPERAND = Notation("CPU mask", rf"{_MASK}|(?:-c|--cpu-list) {_LIST}", _taskset_operand)
PLACES = Notation("core list", r"[!{\s]*\d[\d\s,:{}!\\-]*", _places)
PROCLIST = Notation("core list", r"[^\[]*proclist\s*=\s*\[[\s{]*\d[\d\s,:{}-]*\].*", _proclist)
# 2147483647 is the kernel's value for no limit, so writing it sets no cap.
FREQUENCY = Notation("frequency cap", r"(?!2147483647$)\d[\d.\s]*(?:[kmgt](?:hz)?|hz)?")
# A limit of 0 gives the card its default.
WATTS = Notation("GPU power limit", r"(?!0$)\d[\d.\s]*w?")
MICROWATTS = Notation("GPU power limit", r"[1-9][\d\s]*")
GPU_CLOCK = Notation("GPU clock", r"[1-9][\d,\s]*|0,[1-9]\d*")
# A floor below 1 GHz is usually the hardware's own, which scripts write to lift a floor.
FLOOR = Notation(
    "frequency floor",
    r"[1-9]\d{6}(?:\s*k(?:hz)?|(?:\s+\d+)*)|[1-9]\d{3}\s*m(?:hz)?|[1-9][\d.]*\s*g(?:hz)?",
)
# 100% is no cap, and 0% is no floor.
PERCENT_CAP = Notation("frequency cap", r"(?!100$)\d[\d\s]*")
PERCENT_FLOOR = Notation("frequency floor", r"[1-9][\d\s]*")
SWITCH = Notation("boost switch", r"[01](?:\s+[01])*|true|false")
CACHE_WAYS = Notation("cache mask", r"(?:0x)?[\da-f]+")
BANDWIDTH = Notation("bandwidth limit", r"(?!100$)\d+")
