"""doctor's checks of who else may run on a lane."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from hosttune.cpuset import CpuSet
from hosttune.errors import listed
from hosttune.findings import Answers, Finding, Note, systemctl
from hosttune.layout.model import Lane
from hosttune.machine import cgroups
from hosttune.settings.shield import seal
from hosttune.settings.shield.config import closed_cpus, exclusive_lanes, wishes
from hosttune.settings.shield.managers import guest_name
from hosttune.settings.shield.strangers import Strangers

if TYPE_CHECKING:
    from collections.abc import Iterator

    from hosttune.doctor.exam import Exam

DAEMON = "hosttune-daemon.service"


def _strangers(exam: Exam) -> Strangers:
    context = exam.context
    if Strangers not in context.shared:
        context.shared[Strangers] = Strangers(exam.machine, context)
    found: Strangers = context.shared[Strangers]
    return found


def strangers_on_lanes(exam: Exam) -> Answers:
    if shared := [lane.name for lane in exam.lanes if not wishes(lane).exclusive]:
        yield Note(
            f"strangers may run on lane{'s' * (len(shared) > 1)} {listed(shared)}: logins, cron "
            "jobs and whatever else is in no lane; `exclusive: true` keeps them off a lane"
        )
    for lane in exclusive_lanes(exam.lanes):
        cores = CpuSet.union(core.cpus for core in exam.topology.cores if core.cpus & lane.cpus)
        if siblings := cores & _strangers(exam).open:
            yield Note(
                f"strangers may run on CPUs {siblings}, which share their cores with the exclusive "
                f"lane {lane.name}; give it `cores` in place of `cpus` to keep whole cores"
            )
        if not (mixed := seal.mixed_slices(_strangers(exam), lane)):
            continue
        slices = listed(cgroup.rpartition("/")[2] for cgroup in mixed)
        edits = "; ".join(_edits(_strangers(exam), lane, mixed))
        yield Note(
            f"lane {lane.name} is guarded, since {slices} must allow its CPUs. To seal it: {edits}"
        )
        units = exam.machine.units
        if (
            exam.is_live
            and units.available
            and units.show([DAEMON])[DAEMON].active_state != "active"
        ):
            yield Finding(
                lane.name,
                f"lane {lane.name} is guarded, and hosttune's daemon is not running",
                f"whatever starts in {slices} may run on the lane until the next pass",
                "start the daemon, which `hosttune install` sets up, or seal the lane",
                systemctl("start", DAEMON),
            )


def _edits(strangers: Strangers, lane: Lane, mixed: list[str]) -> Iterator[str]:
    inside = {
        claim.subject: None
        for claim in strangers.claims.all
        if claim.lane == lane.name and {*cgroups.ancestors(claim.cgroup)} & {*mixed}
    }
    names = {
        noun: [subject.partition(" ")[2] for subject in inside if subject.startswith(f"{noun} ")]
        for noun in ("container", "unit", "vm")
    }
    if names["container"]:
        yield f"recreate {listed(names['container'], 20)} with `cgroup_parent: {lane.slice}`"
    if services := [name for name in names["unit"] if name.endswith(".service")]:
        yield f"restart {listed(services, 20)} with `Slice={lane.slice}`"
    if others := [name for name in names["unit"] if name not in services]:
        instead = f"start their programs with `hosttune run {lane.name}`"
        yield f"take {listed(others, 20)} out of `units`, and {instead}"
    if names["vm"]:
        partition = "/" + lane.slice.removesuffix(".slice").replace("-", "/")
        resource = f"<resource><partition>{partition}</partition></resource>"
        yield f"restart {listed(names['vm'], 20)} with `{resource}`"
    keys = {
        "`containers`": lane.containers,
        "`other_containers`": lane.other_containers,
        "globs in `units`": lane.unit_globs,
        "`vms`": lane.settings.get("vms"),
    }
    if used := [key for key, value in keys.items() if value]:
        yield f"once every tenant starts in {lane.slice}, remove the lane's {' and '.join(used)}"
    for node in strangers.nodes:
        if node.is_named and node.lane == lane:
            name = node.cgroup.rpartition("/")[2]
            yield f"move the other lanes' tenants out of {name}, or take it out of `units`"
    if strangers.engine and strangers.engine.spares_docker:
        yield f"Docker's daemon keeps every CPU, because {strangers.engine.why_spared()}"


def other_managers(exam: Exam) -> Answers:
    closed = closed_cpus(exam.lanes)
    for lane in exclusive_lanes(exam.lanes):
        strangers = _strangers(exam)
        for cgroup, manager, cpus in seal.managed_guests(strangers, lane):
            name = guest_name(cgroup)
            values = {"open": _as_ranges(strangers.open), "closed": closed}
            yield Finding(
                name,
                f"{manager.name} lets {name} run on CPUs {cpus} of the exclusive lane {lane.name}",
                f"{manager.name} rewrites that cpuset all the time, so hosttune leaves it alone",
                manager.fix.format(**values),
                manager.command.format(name=shlex.quote(name), **values),
            )


def _as_ranges(cpus: CpuSet) -> str:
    return ",".join(f"{run[0]}-{run[-1]}" for run in cpus.ranges())
