"""libvirt's virtual machines as tenants. Their cgroups are written, and never their XML."""

from collections.abc import Iterator, Mapping, Sequence

from hosttune.change import Plan, Remark
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.kinds import VMS
from hosttune.layout.model import Lane
from hosttune.machine import cgroups, libvirt
from hosttune.machine.ports import CPUS
from hosttune.tenants.globs import lanes_matching
from hosttune.tenants.source import (
    SETTINGS,
    Claim,
    ObservedTenant,
    Pin,
    Placement,
    Source,
    require_cpusets,
)

_HOME = f"/{cgroups.MACHINE_SLICE}"


def lanes_of_vm(name: str, lanes: Sequence[Lane]) -> list[Lane]:
    return lanes_matching(name, lanes, lambda lane: [*lane.settings.get(VMS, ())])


class Vms(Source):
    kind, manager = VMS, "the kernel"

    def observe(self) -> None:
        files, lanes = self.machine.files, self.context.layout.lanes
        self.lanes = [lane for lane in lanes if lane.settings.get(VMS)]
        if self.lanes:
            require_cpusets(files)
            self.nurseries = ("", _HOME)
            is_hidden = not files.list(libvirt.PID_FOLDER)
            if is_hidden and any("machine-qemu" in path for path in cgroups.children(files, _HOME)):
                raise Incomplete(f"{libvirt.PID_FOLDER} cannot be read", "run this with sudo")
        self.found = {
            name: (tenant, lanes_of_vm(name, lanes)) for name, tenant in self._read().items()
        }

    def _read(self) -> dict[str, ObservedTenant]:
        domains = libvirt.running_domains(self.machine.files)
        return {d.name: self._observe(d) for d in domains if d.name.isprintable()}

    def _observe(self, domain: libvirt.Domain) -> ObservedTenant:
        files, cgroup = self.machine.files, domain.cgroup
        pins = {
            s: Pin(EMPTY, cgroups.requested(files, cgroup, s), cgroups.effective(files, cgroup, s))
            for s in SETTINGS
        }
        # `vcpupin` may keep the vCPUs on fewer CPUs than the cgroup has, and that is no fault.
        reach = pins[CPUS].effective | libvirt.vcpu_affinity(files, domain)
        pins[CPUS] = pins[CPUS]._replace(effective=reach)
        return ObservedTenant(VMS, domain.name, cgroup, pins, str(domain.pid), direct=True)

    def claims(self) -> Iterator[Claim]:
        yield from (Claim(_HOME, lane.name, lane.cpus) for lane in self.lanes)
        for tenant, lanes in self.found.values():
            yield from (Claim(tenant.cgroup, ln.name, ln.cpus, tenant.subject) for ln in lanes)

    def placements(self) -> Sequence[Placement]:
        found = self.found.values()
        return [(tenant, lanes[0] if lanes else None) for tenant, lanes in found if len(lanes) < 2]

    def complete(self, plan: Plan) -> None:
        for tenant, lanes in self.found.values():
            if len(lanes) > 1:
                both = " and ".join(lane.name for lane in lanes)
                message = f"{tenant.subject} matches lanes {both}, so it is left alone"
                plan.failures.append(Remark(VMS, f"{message}; narrow a glob"))
        owned = self.context.ledger.of_kind(VMS)
        plan.forget |= {key for key, _ in owned if key.target not in self.found}

    def pin(self, tenant: ObservedTenant, setting: str, value: CpuSet, releases: bool) -> None:
        self.machine.files.write(cgroups.request_path(tenant.cgroup, setting), str(value))

    def read_again(self, names: Sequence[str]) -> Mapping[str, ObservedTenant | Incomplete | None]:
        found = self._read()
        return {name: found.get(name) for name in names}
