"""What `status`, `init` and the metrics say about exclusive lanes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from hosttune.change import Change
from hosttune.control import Control, Situation
from hosttune.errors import Incomplete, listed
from hosttune.kinds import SHIELD
from hosttune.layout.model import Lane
from hosttune.ledger import Ledger
from hosttune.machine.ports import LEDGER_PATH, Machine, boot_id
from hosttune.machine.processes import affinity
from hosttune.settings.shield import seal
from hosttune.settings.shield.config import EXCLUSIVE, INTERRUPTS, open_cpus, wishes
from hosttune.settings.shield.confinement import Confinement
from hosttune.settings.shield.interrupts import Interrupts
from hosttune.settings.shield.kernel_work import KernelWork
from hosttune.topology import Topology
from hosttune.views import (
    BAD,
    GOOD,
    ODD,
    ConfigLine,
    Gauge,
    LaneStatus,
    Proposals,
    ProposedLane,
    Row,
    StatusPart,
)

Observed = TypeVar("Observed", bound=Control)


def status(situation: Situation, differences: Sequence[Change]) -> StatusPart:
    lanes = {lane.name: _lane(situation, lane) for lane in situation.context.layout.lanes}
    is_leaking = any(lane.fields["shield"] == seal.LEAKING for lane in lanes.values())
    return StatusPart(lanes, caveat="strangers run on an exclusive lane" if is_leaking else "")


def _lane(situation: Situation, lane: Lane) -> LaneStatus:
    own = wishes(lane)
    state, row = _state(situation, lane)
    rows, fixed = [row], _fixed(situation, lane) if own.exclusive else None
    if fixed and any(fixed.values()):
        counts = " and ".join(f"{n} {noun[: -1 if n == 1 else None]}" for noun, n in fixed.items())
        rows.append(("kernel", "", f"{counts} may run here, and cannot be moved"))
    if own.interrupts:
        rows.append((INTERRUPTS, "", ", ".join(own.interrupts)))
    fields = {EXCLUSIVE: own.exclusive, "shield": state, "immovable": fixed}
    return LaneStatus(rows=rows, fields={**fields, INTERRUPTS: [*own.interrupts]})


def _state(situation: Situation, lane: Lane) -> tuple[str, Row]:
    if not wishes(lane).exclusive:
        return seal.SHARED, (seal.SHARED, "", "strangers may run here too")
    confinement = _observed(situation, Confinement)
    if not confinement or not open_cpus(situation.context):
        return seal.UNKNOWN, (EXCLUSIVE, BAD, "unknown; see the error below")
    if names := seal.intruders(confinement.strangers, lane):
        return seal.LEAKING, (EXCLUSIVE, BAD, f"leaking: {listed(names)} may run here")
    if mixed := seal.mixed_slices(confinement.strangers, lane):
        slices = listed(cgroup.rpartition("/")[2] for cgroup in mixed)
        text = f"guarded: what starts in {slices} may run here until the daemon moves it"
        return seal.GUARDED, (EXCLUSIVE, ODD, text)
    return seal.SEALED, (EXCLUSIVE, GOOD, "sealed: strangers are kept out from their start")


def _fixed(situation: Situation, lane: Lane) -> dict[str, int] | None:
    interrupts, work = _observed(situation, Interrupts), _observed(situation, KernelWork)
    if not interrupts or not work:
        return None
    files, every = situation.machine.files, interrupts.interrupts.values()
    return {
        "interrupts": sum(
            bool(interrupts.is_fixed(i) and i.names and i.cpus & lane.cpus) for i in every
        ),
        "threads": sum(
            bool(affinity(files, t.id) & lane.cpus) for t in work.threads if not t.is_movable
        ),
    }


def _observed(situation: Situation, kind: type[Observed]) -> Observed | None:
    plans = situation.plans.items()
    return next((c for c, plan in plans if isinstance(c, kind) and plan.is_whole), None)


def propose(machine: Machine, topology: Topology) -> Proposals:
    warning = (
        "The shield of an exclusive lane is up, so many of the pins below are hosttune's own. Run "
        "`hosttune pause 10m --release shield`, and then run `init` again."
    )
    return Proposals(
        for_lane=lambda lane: _suggestion(lane) if topology.online - lane.cpus else (),
        warnings=[warning] if _is_up(machine) else [],
    )


def _is_up(machine: Machine) -> bool:
    with suppress(Incomplete, ValueError):
        ledger = Ledger.parse(machine.state.read(LEDGER_PATH) or b"")
        ledger.enter_boot(boot_id(machine.files))
        return any(entry.cgroup for _, entry in ledger.of_kind(SHIELD))
    return False


def _suggestion(lane: ProposedLane) -> Iterator[ConfigLine]:
    if lane.is_protected:
        yield ConfigLine(
            remark="Logins, cron jobs and containers in no lane still run on these cores. The next "
            "line moves them all to the other cores, and restarts nothing. First name everything "
            "that must stay:"
        )
        yield ConfigLine(f"# {EXCLUSIVE}: true")


def gauge(ledger: Ledger) -> Gauge:
    values = {name: float(lane.exclusive) for name, lane in ledger.lanes.items()}
    return Gauge("lane_exclusive", "1 for a lane that keeps strangers off its CPUs.", values)
