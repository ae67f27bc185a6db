"""What a pass was to release and still owns. An emergency exit must not end in silence on those."""

from collections.abc import Iterator, Sequence

from hosttune.change import Outcome, Remark, Result
from hosttune.controls.tenants import away
from hosttune.cpuset import CpuSet
from hosttune.engine.survey import Survey
from hosttune.errors import listed
from hosttune.ledger import CONTAINERS, FREQUENCY, Entry, Key
from hosttune.machine.sysfs import UNCAPPED

_WHEN_ONLINE = "bring them online, and run this command again"


def leftovers(survey: Survey, outcomes: Sequence[Outcome]) -> Iterator[Remark]:
    context = survey.context
    if not (kinds := context.layout.released & survey.kinds):
        return
    reported = {o.change.key for o in outcomes if o.result in (Result.FAILED, Result.DEFERRED)}
    unread = {control.kind for control, plan in survey.plans.items() if not plan.is_whole}
    offline = context.topology.present - context.topology.online
    policies = {f"policy{cpu}": CpuSet([cpu]) for cpu in offline}
    narrowed: dict[str, None] = {}
    unreached: dict[str, dict[str, None]] = {}
    for key, entry in context.ledger.entries.items():
        if key.kind not in kinds or key in reported or entry.gone_since:
            continue
        if key.kind == FREQUENCY and key.target in policies and _is_in_force(entry):
            why = "the kernel takes no write while they are offline, and they return with it"
            message = f"{key.setting} is not released: {why}; {_WHEN_ONLINE}"
            yield Remark(FREQUENCY, message, policies[key.target])
        elif key.kind in unread and _is_in_force(entry):
            unreached.setdefault(key.kind, {})[key.target] = None
        elif _waits_for_cpus(key, entry) and away(context.topology):
            narrowed[key.target] = None
    if narrowed:
        yield Remark(
            CONTAINERS,
            f"containers {listed(narrowed, 100)} are not released to CPUs "
            f"{away(context.topology)}: Docker cannot be given offline CPUs; {_WHEN_ONLINE}",
        )
    for kind, targets in unreached.items():
        yield Remark(kind, f"{kind} that are not released: {listed(targets, 100)}")


def _is_in_force(entry: Entry) -> bool:
    return bool(entry.pending) or entry.wanted not in ("", str(UNCAPPED))


def _waits_for_cpus(key: Key, entry: Entry) -> bool:
    return key.kind == CONTAINERS and not _is_in_force(entry)
