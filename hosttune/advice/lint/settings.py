"""The options, keys and variables that lint knows, and what to write in place of each."""

from dataclasses import dataclass

from hosttune.advice.lint import notations
from hosttune.advice.lint.notations import LIST, TUNED_LIST, Notation


@dataclass(frozen=True)
class Setting:
    """A place where a value can be hard-coded. `fix` may hold `{lane}` and `{slice}` to fill in."""

    name: str
    notation: Notation
    fix: str


GET = 'use "$(hosttune get {lane})"'
GET_MASK = 'use "$(hosttune get {lane} mask)"'
RUN = "start the command with `hosttune run {lane} --`"
RUN_INSTEAD = f"remove it and {RUN}"
GET_OR_RUN = f"{GET}, or {RUN}"
FLOOR = "set `min_frequency` on the lane in the config"
BOOST = "set `boost` on the lane in the config"
GOVERNOR = "set `governor` on the lane in the config"
CACHE = "set `max_cache` on the lane in the config"
BANDWIDTH = "set `max_bandwidth` on the lane in the config"
POWER_LIMIT = "set `power_limit` under `gpus` in the config"
MAX_CLOCK = "set `max_clock` under `gpus` in the config"
EXCLUSIVE = "set `exclusive` on the lane in the config"
EXCLUSIVE_RUN = f"{EXCLUSIVE}, and {RUN}"
EXCLUSIVE_VM = f"{EXCLUSIVE}, and name the VM under its `vms`"
VM = "name the VM under the lane's `vms` in the config"
INTERRUPTS = "name the interrupt under the lane's `interrupts` in the config, or set `exclusive`"
FROM_GET = "no setting replaces it, so generate the line with `hosttune get {lane}`"
NO_SETTING = "no setting replaces it, so remove it or mark the line with `hosttune: allow`"
CAP = "set `max_frequency` on the lane in the config"
UNIT = "use Slice={slice}, or name the unit under the lane's `units` in the config"
CONTAINERS = "name the container under the lane's `containers` in the config"
CGROUP_PARENT = "set `cgroup_parent` to {slice}"
CAP_OR_GOVERNOR = "set `max_frequency` or `governor` on the lane in the config"
# A profile can override the settings that these name.
OF_A_PROFILE = {CAP, FLOOR, BOOST, GOVERNOR, CAP_OR_GOVERNOR, POWER_LIMIT, MAX_CLOCK}
BY_THE_CLOCK = "under `profiles` if it is only for some hours"

CPUSET_OPTION = Setting(
    "--cpuset-cpus",
    LIST,
    f"use --cgroup-parent={{slice}} or {GET[4:]} (check first that it succeeds), or {CONTAINERS}",
)
# buildx ignores cgroup-parent under the systemd cgroup driver.
BUILDX = Setting(
    "the cpuset-cpus driver option",
    LIST,
    f'put "buildx_buildkit_*" under the lane\'s `containers` in the config, or {GET}',
)
TASKSET_LIST = Setting("taskset", LIST, GET_OR_RUN)
TASKSET_MASK = Setting("taskset", notations.TASKSET_OPERAND, f"{GET_MASK}, or {RUN}")
NUMACTL = Setting("numactl --physcpubind", notations.NUMACTL_LIST, GET_OR_RUN)
CPUSET_FILE = Setting("cpuset.cpus", LIST, f"{GET}, or run the work in {{slice}}")
KUBELET_ARGUMENT = Setting("the kubelet's reserved-cpus", LIST, FROM_GET)
LACT_POWER_CAP = Setting("LACT's power_cap", notations.WATTS, POWER_LIMIT)
VLLM_CPUS = Setting("--numa-bind-cpus", notations.LIST_PER_RANK, GET)


def _named(notation: Notation, fix: str, *names: str) -> dict[str, Setting]:
    return {name: Setting(name, notation, fix) for name in names}


def _of_tlp(notation: Notation, fix: str, name: str) -> dict[str, Setting]:
    return _named(notation, fix, f"{name}_ON_AC", f"{name}_ON_BAT")


# These names are settings wherever they appear, as NAME=VALUE or as a key.
NAMES = {
    **_named(LIST, UNIT, "AllowedCPUs", "StartupAllowedCPUs", "CPUAffinity"),
    **_named(LIST, f"{CGROUP_PARENT}, or {CONTAINERS}", "cpuset_cpus", "service_cpuset_cpus"),
    **_named(LIST, "set DOCKER_CGROUP_PARENT to {slice}", "DOCKER_CPUSET_CPUS"),
    **_named(LIST, "set DOCKER_SERVICE_CGROUP_PARENT to {slice}", "DOCKER_SERVICE_CPUSET_CPUS"),
    **_named(LIST, GET, "GOMP_CPU_AFFINITY"),
    **_named(notations.PLACES, f"use OMP_PLACES=cores and {RUN}", "OMP_PLACES"),
    **_named(notations.PROCLIST, f"remove the proclist and {RUN}", "KMP_AFFINITY"),
    **_named(notations.LIST_PER_RANK, GET, "VLLM_CPU_OMP_THREADS_BIND"),
    **_named(LIST, FROM_GET, "lxc.cgroup.cpuset.cpus", "lxc.cgroup2.cpuset.cpus"),
    **_named(notations.LIST_OR_COUNT, FROM_GET, "limits.cpu"),
    **_named(LIST, EXCLUSIVE, "IRQBALANCE_BANNED_CPULIST"),
    **_named(notations.KERNEL_MASK, EXCLUSIVE, "IRQBALANCE_BANNED_CPUS"),
    **_of_tlp(notations.FREQUENCY, CAP, "CPU_SCALING_MAX_FREQ"),
    **_of_tlp(notations.FLOOR, FLOOR, "CPU_SCALING_MIN_FREQ"),
    **_of_tlp(notations.PERCENT_CAP, CAP, "CPU_MAX_PERF"),
    **_of_tlp(notations.PERCENT_FLOOR, FLOOR, "CPU_MIN_PERF"),
    **_of_tlp(notations.SWITCH, BOOST, "CPU_BOOST"),
    "cpuset.cpus": CPUSET_FILE,
}

# These are settings only as YAML or TOML keys. In a script, `cpuset` is an ordinary variable.
KEYS = {
    **NAMES,
    **_named(LIST, f"{CGROUP_PARENT}, or {CONTAINERS}", "cpuset", "CpusetCpus"),
    **_named(notations.LIST_PER_RANK, RUN_INSTEAD, "numa-bind-cpus", "numa_bind_cpus"),
    **_named(notations.LIST_OR_COUNT, EXCLUSIVE, "isolated_cores", "no_balance_cores"),
    **_named(LIST, FROM_GET, "reservedSystemCPUs"),
    "cpuset-cpus": BUILDX,
    "reserved-cpus": KUBELET_ARGUMENT,
}

# The keys of an LXC config, or of a Proxmox guest's.
GUEST_KEYS = {**NAMES, **_named(LIST, FROM_GET, "affinity")}

# The elements of a libvirt domain whose `cpuset` names the host's CPUs.
LIBVIRT_ELEMENTS = _named(
    notations.LIBVIRT_LIST, VM, "vcpu", "vcpupin", "emulatorpin", "iothreadpin"
)

TUNED_KEYS = {
    **_named(TUNED_LIST, EXCLUSIVE, "isolated_cores", "no_balance_cores", "cpu_affinity"),
    **_named(TUNED_LIST, EXCLUSIVE, "banned_cpus", "default_irq_smp_affinity"),
    **_named(TUNED_LIST, INTERRUPTS, "affinity"),
    **_named(notations.NAMED_CPUS, GOVERNOR, "devices"),
    **_named(notations.PERCENT_CAP, CAP, "max_perf_pct"),
    **_named(notations.PERCENT_FLOOR, FLOOR, "min_perf_pct"),
    **_named(notations.SWITCH, BOOST, "no_turbo", "boost"),
}
TUNED_GROUP = Setting("a tuned scheduler group", notations.KERNEL_MASK, UNIT)
TUNED_CGROUP = Setting("a tuned cgroup", TUNED_LIST, UNIT)
TUNED_FUNCTION = Setting("a tuned cpulist function", TUNED_LIST, EXCLUSIVE)

KERNEL_ARGUMENTS = {
    **_named(notations.FLAGGED_LIST, EXCLUSIVE, "isolcpus"),
    **_named(LIST, EXCLUSIVE, "irqaffinity", "systemd.cpu_affinity"),
    **_named(LIST, FROM_GET, "nohz_full", "rcu_nocbs"),
}


def _llama_options(word: str, short: str) -> list[str]:
    return [
        *(f"--cpu-{word}{suffix}" for suffix in ("", "-batch", "-draft", "-batch-draft")),
        *(f"--spec-draft-cpu-{word}{suffix}" for suffix in ("", "-batch")),
        *(f"{short}{suffix}" for suffix in ("", "b", "d", "bd")),
    ]


_LLAMA = {
    **_named(notations.MASK, f"{GET_MASK}, or {RUN}", *_llama_options("mask", "-C")),
    **_named(notations.OPEN_RANGE, RUN_INSTEAD, *_llama_options("range", "-Cr")),
}
# These count only for llama.cpp, because other programs give the same short options other meanings.
LLAMA_SHORT_OPTIONS = {name: _LLAMA[name] for name in _LLAMA if not name.startswith("--")}

# These options count for any program, and also inside a variable that holds options.
OPTIONS = {
    **{name: _LLAMA[name] for name in _LLAMA if name.startswith("--")},
    **_named(LIST, "use --docker-cgroup-parent={slice}", "--docker-cpuset-cpus"),
    **_named(LIST, "use --docker-service-cgroup-parent={slice}", "--docker-service-cpuset-cpus"),
    **_named(LIST, GET, "--reserved-cpus"),
    "--cpuset-cpus": CPUSET_OPTION,
    "--physcpubind": NUMACTL,
    "--numa-bind-cpus": VLLM_CPUS,
    "--numa_bind_cpus": VLLM_CPUS,
}
