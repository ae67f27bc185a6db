"""The command lines and kernel files that hold a setting, and the words that hint at one."""

from dataclasses import dataclass

from hosttune.advice.lint import notations, settings
from hosttune.advice.lint.notations import LIST, Notation
from hosttune.advice.lint.settings import Setting


@dataclass(frozen=True)
class CommandSyntax:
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
) -> CommandSyntax:
    name = f"{programs.split()[0]} {max(options.split(), key=len)}"
    return CommandSyntax(programs, verbs, Setting(name, notation, fix), options, **more)


def _operand(program: str, verb: str, operands: str, notation: Notation, fix: str) -> CommandSyntax:
    return CommandSyntax(
        program, verb, Setting(f"{program} {verb}", notation, fix), operands=operands
    )


_WATTS = (notations.WATTS, settings.POWER_LIMIT)
_GPU_CLOCK = (notations.GPU_CLOCK, settings.NO_SETTING)
_LIBVIRT = (notations.LIBVIRT_LIST, settings.VM)
_VFIO = notations.VFIO_LIST
_ROCM = "rocm-smi rocm_smi.py rocm-smi.py"
_CSET_EXEC = "-- -e --exec"
_CACHE = (notations.CACHE_WAYS, settings.CACHE)
_BANDWIDTH = (notations.BANDWIDTH, settings.BANDWIDTH)

COMMANDS = [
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
    CommandSyntax("lxc incus", "set", settings.NAMES["limits.cpu"], "limits.cpu", until=""),
    CommandSyntax("lxc-cgroup", "", settings.CPUSET_FILE, "cpuset.cpus"),
    *(
        CommandSyntax("grubby", "", setting, "--args", part=rf"(?<![\w.]){name}=(\S+)")
        for name, setting in settings.KERNEL_ARGUMENTS.items()
    ),
    _option("nvidia-smi", "", "-pl --power-limit", *_WATTS),
    _option("nvidia-smi", "", "-lgc --lock-gpu-clocks", notations.GPU_CLOCK, settings.MAX_CLOCK),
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
    program: [row for row in COMMANDS if program in row.programs.split()]
    for program in {program for row in COMMANDS for program in row.programs.split()}
}


@dataclass(frozen=True)
class KernelFile:
    """The setting has the file's name."""

    setting: Setting
    folder: str = ""  # A pattern for what precedes a name that other files have too.
    part: str = ""  # A pattern whose group is the value, if the content holds several things.


# A folder that is computed, or the current one, may be the right one.
_PSTATE = r"(?:^|\0/|pstate/)"
_IRQ = r"(?:^|\0/|/irq/(?:\S*/)?)"
_SCHEMATA = r"\b{}: *\d+=([^;\s]+)"

KERNEL_FILES = [
    KernelFile(settings.CPUSET_FILE),
    KernelFile(Setting("scaling_max_freq", notations.FREQUENCY, settings.CAP)),
    KernelFile(Setting("scaling_min_freq", notations.FLOOR, settings.FLOOR)),
    KernelFile(settings.TUNED_KEYS["max_perf_pct"], _PSTATE),
    KernelFile(settings.TUNED_KEYS["min_perf_pct"], _PSTATE),
    KernelFile(settings.TUNED_KEYS["no_turbo"], _PSTATE),
    KernelFile(settings.TUNED_KEYS["boost"], r"cpufreq/(?:policy[^/]*/|\0/)?"),
    KernelFile(Setting("smp_affinity_list", LIST, settings.INTERRUPTS), _IRQ),
    KernelFile(Setting("smp_affinity", notations.KERNEL_MASK, settings.INTERRUPTS), _IRQ),
    KernelFile(Setting("default_smp_affinity", notations.KERNEL_MASK, settings.EXCLUSIVE), _IRQ),
    KernelFile(Setting("cpumask", notations.KERNEL_MASK, settings.EXCLUSIVE), r"workqueue/\S*?"),
    KernelFile(Setting("power1_cap", notations.MICROWATTS, settings.POWER_LIMIT)),
    # Sensors on the mainboard have this file too, so it counts only on an Intel card's path.
    KernelFile(Setting("power1_max", notations.MICROWATTS, settings.POWER_LIMIT), r"/drm/\S*/"),
    KernelFile(
        Setting("schemata", notations.CACHE_WAYS, settings.CACHE),
        r"resctrl/\S*?",
        _SCHEMATA.format("L3(?:CODE|DATA)?"),
    ),
    KernelFile(
        Setting("schemata", notations.BANDWIDTH, settings.BANDWIDTH),
        r"resctrl/\S*?",
        _SCHEMATA.format("MB"),
    ),
    KernelFile(Setting("cpus_list", LIST, settings.CACHE), r"resctrl/\S*?"),
]


# Every clue costs a search of every file, so one short word here stands for many names.
_STEMS = (
    *("cpuset", "affinity", "cpufreq", "cpu-mask", "cpu-range", "-smi", "perf-pct", "irqbalance"),
    *("taskset", "numactl", "cpupower", "llama", ".gguf", "tuned", "workqueue", "resctrl"),
    *("-perf-on-", "cpu-boost", "power-cap"),
)
# These are everyday words. The folder that makes them a setting is among the stems.
_TOO_COMMON = {"boost", "cpumask", "schemata", "cpus-list"}
_SHORTEST = 4


def _plain(chars: str) -> str:
    return chars.lower().replace("_", "-")


def _from_tables() -> list[str]:
    names = [*_STEMS, *settings.KEYS, *settings.OPTIONS, *settings.KERNEL_ARGUMENTS]
    names += (file.setting.name for file in KERNEL_FILES)
    for row in COMMANDS:
        for program in row.programs.split():
            names += [program] if len(program) >= _SHORTEST else row.options.split()
    clues = set(map(_plain, names)) - _TOO_COMMON
    return sorted(clue for clue in clues if not any(other in clue for other in clues - {clue}))


_CLUES = _from_tables()


def may_name_setting(chars: str) -> bool:
    """Most files name no setting, and are never parsed."""
    plain = _plain(chars)
    return any(clue in plain for clue in _CLUES)
