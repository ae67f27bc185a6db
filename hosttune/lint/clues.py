"""Whether some text may name a setting. Most files do not, and are never parsed."""

from hosttune.lint import settings
from hosttune.lint.command_table import ROWS
from hosttune.lint.file_table import FILES

# Every clue costs a search of every file, so one short word here stands for many names.
_STEMS = (
    *("cpuset", "affinity", "cpufreq", "cpu-mask", "cpu-range", "-smi", "perf-pct", "irqbalance"),
    *("taskset", "numactl", "cpupower", "llama", ".gguf", "tuned", "workqueue", "resctrl"),
    *("-perf-on-", "cpu-boost"),
)
# These are everyday words. The folder that makes them a setting is among the stems.
_TOO_COMMON = {"boost", "cpumask", "schemata", "cpus-list"}
_SHORTEST = 4


def _plain(chars: str) -> str:
    return chars.lower().replace("_", "-")


def _from_tables() -> list[str]:
    names = [*_STEMS, *settings.KEYS, *settings.OPTIONS, *settings.KERNEL_ARGUMENTS]
    names += (file.setting.name for file in FILES)
    for row in ROWS:
        for program in row.programs.split():
            names += [program] if len(program) >= _SHORTEST else row.options.split()
    clues = set(map(_plain, names)) - _TOO_COMMON
    return sorted(clue for clue in clues if not any(other in clue for other in clues - {clue}))


_CLUES = _from_tables()
_WITHOUT_CPU = [clue for clue in _CLUES if "cpu" not in clue]


def has_clue(chars: str) -> bool:
    plain = _plain(chars)
    return any(map(plain.__contains__, _CLUES if "cpu" in plain else _WITHOUT_CPU))
