"""All the findings and remarks about one measurement, whether it is of now or of the past."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from hosttune.advice.measure import disk_findings
from hosttune.advice.measure.findings import SHORTEST_SECONDS, remarks, why_not_judged
from hosttune.advice.measure.limits import limits_by_lane
from hosttune.advice.measure.memory_findings import MemoryJudge
from hosttune.advice.measure.model import DISKS, NOTABLE_WAITING, Finding, Measurement
from hosttune.config.model import Config
from hosttune.errors import listed


class Verdict(NamedTuple):
    is_judged: bool
    findings: Sequence[Finding]
    notes: Sequence[str]


def verdict(
    seen: Measurement, about_cpus: Sequence[Finding], config: Config | None, host_bytes: int
) -> Verdict:
    """A host that waits for its disks uses little CPU, so no stall is too idle to judge."""
    is_long_enough = round(seen.seconds) >= SHORTEST_SECONDS
    judged = [*_judged_stalls(seen, config, host_bytes)] if is_long_enough else []
    found = [*(each for each in judged if isinstance(each, Finding)), *about_cpus]
    doubt = None if found else why_not_judged(seen)
    notes = [doubt] if doubt else []
    notes += (each for each in judged if isinstance(each, str))
    return Verdict(not doubt, found, [*notes, *remarks(seen), *_uncounted(seen), *seen.notes])


def _judged_stalls(
    seen: Measurement, config: Config | None, host_bytes: int
) -> Iterator[Finding | str]:
    """For each lane and resource, the worst stretch that has a cause, or else the worst."""
    limits = limits_by_lane(config)
    of_memory = MemoryJudge(seen, limits, host_bytes).judge
    of_disks = partial(disk_findings.judge, limits=limits)
    for (_, resource), stalls in groupby(seen.stalls, lambda stall: (stall.lane, stall.resource)):
        remark = ""
        for outcome in map(of_disks if resource == DISKS else of_memory, stalls):
            if isinstance(outcome, Finding):
                yield outcome
                break
            remark = remark or outcome
        else:
            yield remark


def _uncounted(seen: Measurement) -> Iterator[str]:
    names = [
        tenant.name
        for tenant in seen.tenants
        if tenant.disk.read_bytes_per_second is None
        and (tenant.disk.worst_waiting or 0) >= NOTABLE_WAITING
    ]
    if names:
        yield (
            f"disk rates are missing for {listed(names, most=5)}, whose bytes count for a slice "
            "above, if at all; `systemctl set-property UNIT IOAccounting=yes` counts a unit's"
        )
