"""doctor's checks of who else may run on a lane."""

import shlex
from collections.abc import Iterator

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, Note, systemctl
from hosttune.cpuset import CpuSet
from hosttune.errors import listed, plural
from hosttune.kinds import VMS
from hosttune.layout.model import Lane
from hosttune.machine import cgroups, libvirt
from hosttune.settings.shield import seal
from hosttune.settings.shield.config import closed_cpus, exclusive_lanes, open_cpus
from hosttune.settings.shield.managers import guest_name
from hosttune.settings.shield.strangers import VMS_CGROUP, Strangers
from hosttune.tenants.starts import Starts

DAEMON = "hosttune-daemon.service"


def strangers_on_lanes(exam: Exam) -> Answers:
    if shared := [lane.name for lane in exam.lanes if not lane.is_exclusive]:
        yield Note(
            f"strangers may run on {plural('lane', len(shared))} {listed(shared)}: logins, cron "
            "jobs and whatever else is in no lane; `exclusive: true` keeps them off a lane"
        )
    for lane in exclusive_lanes(exam.lanes):
        cores = CpuSet.union(core.cpus for core in exam.topology.cores if core.cpus & lane.cpus)
        if siblings := cores & exam.context.shared(Strangers).open:
            yield Note(
                f"strangers may run on CPUs {siblings}, which share their cores with the exclusive "
                f"lane {lane.name}; give it `cores` in place of `cpus` to keep whole cores"
            )
        strangers, harm = exam.context.shared(Strangers), ""
        if unpinned := listed(seal.lost_at_reload(strangers, lane)):
            harm = f"a reload of systemd unpins {unpinned} until the next pass"
            yield Note(
                f"lane {lane.name} is guarded, since this kernel lets a reload of systemd unpin "
                f"{unpinned}. To end that, start each in a lane's slice"
            )
        if mixed := seal.mixed_slices(strangers, lane):
            slices = listed(cgroup.rpartition("/")[2] for cgroup in mixed)
            harm = f"whatever starts in {slices} may run on the lane until the next pass"
            yield Note(
                f"lane {lane.name} is guarded, since {slices} must allow its CPUs. "
                f"To seal it: {'; '.join(_edits(strangers, lane, mixed))}"
            )
        units = exam.machine.units
        if (
            harm
            and exam.is_live
            and units.available
            and units.show([DAEMON])[DAEMON].active_state != "active"
        ):
            yield Finding(
                lane.name,
                f"lane {lane.name} is guarded, and hosttune's daemon is not running",
                harm,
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
        noun: [subject.name for subject in inside if subject and subject.noun == noun]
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
        "`vms`": lane.value(VMS),
    }
    if used := [key for key, value in keys.items() if value]:
        yield f"once every tenant starts in {lane.slice}, remove the lane's {' and '.join(used)}"
    for node in strangers.nodes:
        if node.is_named and node.lane and node.lane.name == lane.name:
            name = node.cgroup.rpartition("/")[2]
            yield f"move the other lanes' tenants out of {name}, or take it out of `units`"
    if seal.has_docker_on(strangers, lane):
        yield (
            "name Docker's service under another lane's `units`, after which Docker refuses a "
            "container whose `--cpus` is more than that lane has"
        )
    if VMS_CGROUP in mixed and libvirt.is_installed(strangers.files):
        yield (
            f"name {cgroups.MACHINE_SLICE} under another lane's `units`, after which a new VM that "
            "is pinned outside that lane does not start until a pass has seen its definition"
        )


def own_pins(exam: Exam) -> Answers:
    starts, open_ = exam.context.shared(Starts), open_cpus(exam.context)
    for need in seal.kept_starts(starts, open_):
        yield Finding(
            need.subject.name,
            need.trouble(),
            "hosttune never keeps anything from starting, so the lanes are not kept apart",
            need.remedy(open_),
            need.command,
            reloads=need.editor[0] == "systemctl",
        )


def other_managers(exam: Exam) -> Answers:
    closed = closed_cpus(exam.lanes)
    for lane in exclusive_lanes(exam.lanes):
        strangers = exam.context.shared(Strangers)
        for cgroup, manager, cpus in seal.managed_guests(strangers, lane):
            name = guest_name(cgroup)
            values = {"open": _as_ranges(strangers.usual), "closed": closed}
            yield Finding(
                name,
                f"{manager.name} lets {name} run on CPUs {cpus} of the exclusive lane {lane.name}",
                f"{manager.name} rewrites that cpuset all the time, so hosttune leaves it alone",
                manager.fix.format(**values),
                manager.command.format(name=shlex.quote(name), **values),
            )


def _as_ranges(cpus: CpuSet) -> str:
    return ",".join(f"{run[0]}-{run[-1]}" for run in cpus.ranges())
