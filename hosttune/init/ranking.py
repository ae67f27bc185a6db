"""Which cores the firmware calls better than others, where the difference is worth having."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hosttune.machine.ports import Files, read_number
from hosttune.machine.sysfs import CPU, policy_path
from hosttune.topology import Topology

# Cores within this share of each other count as equal. Firmware calibrates identical cores one by
# one, so their figures differ a little: by about 2% on NVIDIA Grace.
ALIKE_WITHIN = 0.03


class Ranking(NamedTuple):
    source: str  # empty where all cores rank alike
    ranks: Mapping[int, int]  # by CPU; higher is better


def read_ranking(files: Files, topology: Topology) -> Ranking:
    """The ranking from the first source that shows a real difference between the online CPUs."""
    for ranking, tolerance in _sources(files, topology):
        ranks = ranking.ranks.values()
        if ranks and min(ranks) < (1 - tolerance) * max(ranks):
            return ranking
    return Ranking("", {})


def _sources(files: Files, topology: Topology) -> Iterator[tuple[Ranking, float]]:
    def read(paths: Mapping[int, str]) -> dict[int, int]:
        return {cpu: rank for cpu, path in paths.items() if (rank := read_number(files, path))}

    policy_of = {cpu: policy for policy in topology.policies for cpu in policy.cpus}
    preferred = {
        cpu: policy_path(policy.name, "amd_pstate_prefcore_ranking")
        for cpu, policy in policy_of.items()
    }
    # amd-pstate gives an order and not a speed, so even its smallest difference counts.
    yield Ranking("amd-pstate's ranking", read(preferred)), 0
    for source, file in (("CPPC", "acpi_cppc/highest_perf"), ("capacity", "cpu_capacity")):
        paths = {cpu: f"{CPU}/cpu{cpu}/{file}" for cpu in topology.online}
        yield Ranking(source, read(paths)), ALIKE_WITHIN
    yield Ranking("peak clock", {cpu: p.peak for cpu, p in policy_of.items()}), ALIKE_WITHIN
