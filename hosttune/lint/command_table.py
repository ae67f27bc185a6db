"""The programs whose command lines are plain enough to be rows of a table."""

from typing import NamedTuple

from hosttune.lint import notations, settings
from hosttune.lint.notations import LIST, Notation
from hosttune.lint.settings import Setting


class Row(NamedTuple):
    """Where a program's command line holds a value. Each text field is a list of words."""

    programs: str
    verbs: str  # The value follows one of these subcommands. Empty if there is none.
    setting: Setting
    options: str = ""  # The value belongs to one of these options.
    # Or it is the last of these operands. One that is spelled as an option may be given as one.
    operands: str = ""
    until: str = "--"  # Another program's arguments may follow these words.
    part: str = ""  # A pattern whose group is the value, if the word holds several things.


def _option(
    programs: str, verbs: str, options: str, notation: Notation, fix: str, **more: str
) -> Row:
    name = f"{programs.split()[0]} {max(options.split(), key=len)}"
    return Row(programs, verbs, Setting(name, notation, fix), options, **more)


def _operand(program: str, verb: str, operands: str, notation: Notation, fix: str) -> Row:
    return Row(program, verb, Setting(f"{program} {verb}", notation, fix), operands=operands)


_WATTS = (notations.WATTS, settings.POWER_LIMIT)
_GPU_CLOCK = (notations.GPU_CLOCK, settings.NO_SETTING)
_LIBVIRT = (notations.LIBVIRT_LIST, settings.VM)
_VFIO = notations.VFIO_LIST
_ROCM = "rocm-smi rocm_smi.py rocm-smi.py"
_CSET_EXEC = "-- -e --exec"
_CACHE = (notations.CACHE_WAYS, settings.CACHE)
_BANDWIDTH = (notations.BANDWIDTH, settings.BANDWIDTH)

ROWS = [
    _option("cset", "shield sh", "-c --cpu", LIST, settings.EXCLUSIVE_RUN, until=_CSET_EXEC),
    _option("cset", "set se", "-c --cpu", LIST, settings.GET_OR_RUN, until=_CSET_EXEC),
    _option("vfio-isolate", "cpuset-create cpuset-modify", "--cpus", _VFIO, settings.EXCLUSIVE_VM),
    _operand("vfio-isolate", "irq-affinity", "ACTION LIST", _VFIO, settings.EXCLUSIVE_VM),
    _operand("vfio-isolate", "cpu-governor", "GOVERNOR LIST", _VFIO, settings.GOVERNOR),
    _operand("virsh", "vcpupin", "--domain --vcpu --cpulist", *_LIBVIRT),
    _operand("virsh", "emulatorpin", "--domain --cpulist", *_LIBVIRT),
    _operand("virsh", "iothreadpin", "--domain --iothread --cpulist", *_LIBVIRT),
    _option("virt-install", "", "--cpuset", *_LIBVIRT),
    *(
        _option(program, "", option, *_LIBVIRT, part=r"\bcpuset=((?:[^,]|,(?=[\d^]))+)")
        for program in ("virt-install", "virt-xml")
        for option in ("--vcpus", "--cputune")
    ),
    _option("tuna", "isolate", "-c --cpus", LIST, settings.EXCLUSIVE),
    _option("x86_energy_perf_policy", "", "-t --turbo-enable", notations.SWITCH, settings.BOOST),
    _option("qm pvesh", "set create", "-affinity --affinity", LIST, settings.GET),
    Row("lxc incus", "set", settings.NAMES["limits.cpu"], "limits.cpu", until=""),
    Row("lxc-cgroup", "", settings.CPUSET_FILE, "cpuset.cpus"),
    *(
        Row("grubby", "", setting, "--args", part=rf"(?<![\w.]){name}=(\S+)")
        for name, setting in settings.KERNEL_ARGUMENTS.items()
    ),
    _option("nvidia-smi", "", "-pl --power-limit", *_WATTS),
    _option("nvidia-smi", "", "-lgc --lock-gpu-clocks", *_GPU_CLOCK),
    _option("nvidia-smi", "", "-lmc --lock-memory-clocks", *_GPU_CLOCK),
    _option("nvidia-smi", "", "-ac --applications-clocks", *_GPU_CLOCK),
    _option("dcgmi", "config", "-P --powerlimit", *_WATTS),
    _option("dcgmi", "config", "-a --appclocks", *_GPU_CLOCK),
    _option(_ROCM, "", "--setpoweroverdrive", *_WATTS),
    _option(_ROCM, "", "--setperfdeterminism", *_GPU_CLOCK),
    _option(_ROCM, "", "--setsrange", *_GPU_CLOCK),
    # Newer versions name the kind of limit first, as in `-o ppt0 300`.
    _option("amd-smi", "set", "-o --power-cap ppt0 ppt1", *_WATTS),
    _option("xpu-smi xpumcli", "config", "--powerlimit", *_WATTS, part="^([^,]+)"),
    _option("xpu-smi xpumcli", "config", "--frequencyrange", *_GPU_CLOCK),
    _option("pqos", "", "-e --alloc-class", *_CACHE, part=r"\bllc[^=;]*=([^;]+)"),
    _option("pqos", "", "-e --alloc-class", *_BANDWIDTH, part=r"\bmba[^=;]*=([^;]+)"),
    _option(
        "pqos", "", "-a --alloc-assoc", LIST, settings.CACHE, part=r"\b(?:llc|cos|core):\d+=([^;]+)"
    ),
]

BY_PROGRAM = {
    program: [row for row in ROWS if program in row.programs.split()]
    for program in {program for row in ROWS for program in row.programs.split()}
}
