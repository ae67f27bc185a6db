"""Lanes that are not what they seem: a rule has lost its tenants, or CPUs are set apart."""

from contextlib import suppress

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, edit
from hosttune.change import Plan
from hosttune.errors import Incomplete
from hosttune.ledger import LOST_RULE_FIX
from hosttune.tenants.containers import Containers
from hosttune.tenants.units import Units
from hosttune.tenants.vms import Vms

_WHY = "what the rule was meant for runs as a stranger, outside its lane and under another's cap"


def lost_rule(exam: Exam) -> Answers:
    if not any(lane.is_exclusive for lane in exam.lanes):
        return
    for kind in (Containers, Units, Vms):
        plan, source = Plan(), exam.context.shared(kind)
        with suppress(Incomplete):  # the checks of the tenants themselves report it
            source.observe_once()
            source.complete(plan)
        for rule in (rule for rule in (plan.rules or {}).values() if rule.is_lost):
            yield Finding(rule.text, rule.trouble, _WHY, LOST_RULE_FIX, edit(exam.config_path))


def isolated_cpus(exam: Exam) -> Answers:
    for lane in exam.lanes:
        isolated = lane.cpus & exam.topology.isolated
        if isolated and len(lane.cpus) > 1:  # one CPU needs no balancing
            yield Finding(
                lane.name,
                f"CPUs {isolated} of lane {lane.name} are set apart by isolcpus",
                "the scheduler does not spread work over them, so a tenant's threads pile up on "
                "one CPU while the others idle",
                "take them out of the lane, or remove isolcpus= from the kernel's command line",
                edit(exam.config_path),
            )
