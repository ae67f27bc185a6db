"""The options, keys, variables and files that lint knows, and what to write in place of each."""

from typing import NamedTuple

from hosttune.lint import notations
from hosttune.lint.notations import LIST, Notation


class Setting(NamedTuple):
    """A place where a value can be hard-coded. `fix` may hold `{lane}` and `{slice}` to fill in."""

    name: str
    notation: Notation
    fix: str


GET = 'use "$(hosttune get {lane})"'
GET_MASK = 'use "$(hosttune get {lane} mask)"'
RUN = "start the command with `hosttune run {lane} --`"
RUN_INSTEAD = f"remove it and {RUN}"
CAP = "set `max_frequency` on the lane in the config"
UNIT = "use Slice={slice}, or name the unit under the lane's `units` in the config"
CONTAINERS = "name the container under the lane's `containers` in the config"
CGROUP_PARENT = "set `cgroup_parent` to {slice}"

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
TASKSET_LIST = Setting("taskset", LIST, f"{GET}, or {RUN}")
TASKSET_MASK = Setting("taskset", notations.TASKSET_OPERAND, f"{GET_MASK}, or {RUN}")
NUMACTL = Setting("numactl --physcpubind", notations.NUMACTL_LIST, f"{GET}, or {RUN}")
CPUSET_FILE = Setting("cpuset.cpus", LIST, f"{GET}, or run the work in {{slice}}")
CAP_FILE = Setting("scaling_max_freq", notations.FREQUENCY, CAP)
CAP_FILE_CPUS = Setting("the path of scaling_max_freq", LIST, CAP)
POWER_LIMIT = Setting(
    "nvidia-smi --power-limit", notations.WATTS, "set `power_limit` under `gpus` in the config"
)
VLLM_CPUS = Setting("--numa-bind-cpus", notations.LIST_PER_RANK, GET)


def _named(notation: Notation, fix: str, *names: str) -> dict[str, Setting]:
    return {name: Setting(name, notation, fix) for name in names}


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
    "cpuset.cpus": CPUSET_FILE,
}

# These are settings only as YAML or TOML keys. In a script, `cpuset` is an ordinary variable.
KEYS = {
    **NAMES,
    **_named(LIST, f"{CGROUP_PARENT}, or {CONTAINERS}", "cpuset", "CpusetCpus"),
    **_named(notations.LIST_PER_RANK, RUN_INSTEAD, "numa-bind-cpus", "numa_bind_cpus"),
    "cpuset-cpus": BUILDX,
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
    "--cpuset-cpus": CPUSET_OPTION,
    "--physcpubind": NUMACTL,
    "--numa-bind-cpus": VLLM_CPUS,
    "--numa_bind_cpus": VLLM_CPUS,
}

_CLUES = (
    *("cpuset", "taskset", "numactl", "physcpubind", "allowedcpus", "affinity", "omp_places"),
    *("scaling_max_freq", "cpupower", "cpufreq", "nvidia-smi", "nvidia_smi", "threads_bind"),
    *("bind-cpus", "bind_cpus", "cpu-mask", "cpu-range", "llama", ".gguf"),
)


def has_clue(chars: str) -> bool:
    """Whether the text may name a setting. Most files do not, and are never parsed."""
    lower = chars.lower()
    return any(clue in lower for clue in _CLUES)
