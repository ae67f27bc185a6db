"""A pass that stops at the changes. It needs no root and no lock."""

from hosttune.engine.outside_writes import name_writers
from hosttune.engine.reconcile import foretell
from hosttune.engine.store import Store
from hosttune.engine.survey import Survey
from hosttune.machine.ports import Machine
from hosttune.passes.holding import drop_loans, drop_steps
from hosttune.passes.pause import active_pauses, is_reverted, released_kinds
from hosttune.passes.report import Report
from hosttune.passes.request import Request, surveyed


def preview(machine: Machine, request: Request, foresee: bool = False) -> tuple[Report, Survey]:
    """Compares with the whole config, whatever a pause has released.

    `foresee` also works out what a real pass of these kinds would defer, or leave held.
    """
    store, pauses = Store(machine), active_pauses(machine)
    found = surveyed(machine, store.ledger, request)
    report = Report(pauses, found.survey.context.now)
    report.config_hash = found.config.digest if found.config else None
    report.kinds, report.moment, report.refusal = found.survey.kinds, found.moment, found.refusal
    if found.moment:
        found.moment.is_reverted = is_reverted(pauses)
    report.notes += [store.warning] if store.warning else []
    report.surveys.append(found)
    drop_steps(machine, found)
    drop_loans(machine, found)
    name_writers(machine, found.survey.plans)
    survey = foretell(found.survey, report, as_a_pass=foresee)
    report.failures += survey.leftovers(released_kinds(pauses), ())
    return report, survey
