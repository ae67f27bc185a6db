"""What `status` says about each lender and its borrower."""

from collections.abc import Sequence

from hosttune.advice.status.parts import GOOD, LaneStatus, Row, StatusPart
from hosttune.change import AnyChange
from hosttune.cpuset import CpuSet
from hosttune.engine.survey import Survey
from hosttune.errors import plural
from hosttune.layout.model import Offer
from hosttune.tenants.loans import Tally, read_loans
from hosttune.topology import Topology


def status(survey: Survey, differences: Sequence[AnyChange]) -> StatusPart:
    context, layout = survey.context, survey.context.layout
    tallies = read_loans(context.machine).tallies if layout.offers else {}
    rows: dict[str, list[Row]] = {lane.name: [] for lane in layout.lanes}
    loans = {}
    for offer in layout.offers:
        lent, tally = offer.cpus & layout.lent, tallies.get(offer.lender, Tally())
        now, most = _cores(lent, context.topology), _cores(offer.cpus, context.topology)
        recalls = f"{tally.recalls} {plural('recall', tally.recalls)} since the boot"
        text = f"{now} to lane {offer.borrower} now, and at most {most}; {recalls}"
        rows[offer.lender].append(("lends", GOOD if lent else "", text))
        if lent:
            rows[offer.borrower].append(("borrows", GOOD, f"{now} of lane {offer.lender}"))
        loans[offer.lender] = _fields(offer, lent, tally)
    return StatusPart(
        {name: LaneStatus(rows=own, fields={"loan": loans.get(name)}) for name, own in rows.items()}
    )


def _cores(cpus: CpuSet, topology: Topology) -> str:
    cores = CpuSet(number for number, core in enumerate(topology.cores) if core.cpus & cpus)
    return f"{plural('core', len(cores))} {cores}" if cores else "no core"


def _fields(offer: Offer, lent: CpuSet, tally: Tally) -> dict[str, object]:
    return {
        "to": offer.borrower,
        "spare": offer.spare,
        "lendable_cpus": str(offer.cpus),
        "lent_cpus": str(lent),
        "lent_core_seconds": round(tally.core_seconds),
        "recalls": tally.recalls,
    }
