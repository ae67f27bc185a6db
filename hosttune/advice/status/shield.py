"""What `status` says about exclusive lanes."""

from collections.abc import Sequence

from hosttune.advice.status.parts import BAD, GOOD, ODD, LaneStatus, Row, StatusPart, compared
from hosttune.change import AnyChange
from hosttune.config.model import EXCLUSIVE, INTERRUPTS
from hosttune.engine.survey import Survey
from hosttune.errors import listed
from hosttune.layout.model import Lane
from hosttune.machine.processes import affinity
from hosttune.settings.shield import seal
from hosttune.settings.shield.config import interrupts_of, open_cpus
from hosttune.settings.shield.confinement import Confinement
from hosttune.settings.shield.interrupts import Interrupts
from hosttune.settings.shield.kernel_work import KernelWork


def status(survey: Survey, differences: Sequence[AnyChange]) -> StatusPart:
    lanes = {lane.name: _lane(survey, lane) for lane in survey.context.layout.lanes}
    is_leaking = any(lane.fields["shield"] == seal.LEAKING for lane in lanes.values())
    return StatusPart(lanes, caveat="strangers run on an exclusive lane" if is_leaking else "")


def _lane(survey: Survey, lane: Lane) -> LaneStatus:
    named = interrupts_of(lane)
    state, row = _state(survey, lane)
    rows, fixed = [row], _fixed(survey, lane) if lane.is_exclusive else None
    if fixed and any(fixed.values()):
        counts = " and ".join(f"{n} {noun[: -1 if n == 1 else None]}" for noun, n in fixed.items())
        rows.append(("kernel", "", f"{counts} may run here, and cannot be moved"))
    if named:
        rows.append((INTERRUPTS, "", ", ".join(named)))
    fields = {EXCLUSIVE: lane.is_exclusive, "shield": state, "immovable": fixed}
    return LaneStatus(rows=rows, fields={**fields, INTERRUPTS: named})


def _state(survey: Survey, lane: Lane) -> tuple[str, Row]:
    if not lane.is_exclusive:
        return seal.SHARED, (seal.SHARED, "", "strangers may run here too")
    confinement = compared(survey, Confinement)
    if not confinement or not open_cpus(survey.context):
        return seal.UNKNOWN, (EXCLUSIVE, BAD, "unknown; see the error below")
    if names := seal.intruders(confinement.strangers, lane):
        return seal.LEAKING, (EXCLUSIVE, BAD, f"leaking: {listed(names)} may run here")
    if names := seal.strays(confinement.strangers, lane):
        return seal.LEAKING, (EXCLUSIVE, BAD, f"leaking: {listed(names)} may run outside the lane")
    gaps = []
    if mixed := seal.mixed_slices(confinement.strangers, lane):
        slices = listed(cgroup.rpartition("/")[2] for cgroup in mixed)
        gaps.append(f"what starts in {slices} may run here until the daemon moves it")
        if seal.has_docker_on(confinement.strangers, lane):
            gaps.append("dockerd is never moved")
    if names := seal.lost_at_reload(confinement.strangers, lane):
        gaps.append(f"a reload of systemd unpins {listed(names)} until the daemon heals that")
    if gaps:
        return seal.GUARDED, (EXCLUSIVE, ODD, f"guarded: {'; '.join(gaps)}")
    return seal.SEALED, (EXCLUSIVE, GOOD, "sealed: strangers are kept out from their start")


def _fixed(survey: Survey, lane: Lane) -> dict[str, int] | None:
    interrupts, work = compared(survey, Interrupts), compared(survey, KernelWork)
    if not interrupts or not work:
        return None
    files, every = survey.context.machine.files, [each for each, _ in interrupts.interrupts]
    return {
        "interrupts": sum(
            bool(interrupts.is_fixed(i) and i.names and i.cpus & lane.cpus) for i in every
        ),
        "threads": sum(
            bool(affinity(files, t.id) & lane.cpus) for t in work.threads if not t.is_movable
        ),
    }
