"""libvirt's virtual machines as tenants. Their cgroups are written, and never their XML."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from hosttune.change import Plan
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.kinds import VMS
from hosttune.layout.model import Lane
from hosttune.machine import cgroups, libvirt
from hosttune.machine.ports import CPUS
from hosttune.tenants import direct_pins
from hosttune.tenants.globs import lanes_of_vm
from hosttune.tenants.rules import Candidate, Rules, matches_by_name
from hosttune.tenants.source import (
    PINS,
    Claim,
    ObservedTenant,
    Pin,
    Placement,
    Source,
    require_cpusets,
)
from hosttune.tenants.starts import Starts

_HOME = f"/{cgroups.MACHINE_SLICE}"


class Vms(Source):
    kind, manager = VMS, "the kernel"
    starts_unpinned = True

    def observe(self) -> None:
        files, lanes = self.machine.files, self.context.layout.lanes
        self.lanes = [lane for lane in lanes if lane.value(VMS)]
        if self.lanes:
            require_cpusets(files)
            self.cgroups_to_watch = ("", _HOME)
            is_hidden = not files.list(libvirt.PID_FOLDER)
            if is_hidden and any("machine-qemu" in path for path in cgroups.children(files, _HOME)):
                raise Incomplete(f"{libvirt.PID_FOLDER} cannot be read", "run this with sudo")
        self.starts = starts = self.context.shared(Starts)
        running = self._read(starts.running_vms)
        globs = matches_by_name(lanes, lambda ln: ln.value(VMS) or (), map(Candidate, running))
        self.rules = Rules(self.context, VMS, globs)
        self.found: dict[str, tuple[ObservedTenant, list[Lane]]] = {}
        for name, tenant in running.items():
            matching = lanes_of_vm(name, lanes)
            own = self.rules.settle(Candidate(name), matching, bool(matching))
            self.found[name] = tenant, [starts.widened(lane, tenant.cgroup, [VMS]) for lane in own]

    def _read(self, domains: Iterable[libvirt.Domain]) -> dict[str, ObservedTenant]:
        return {d.name: self._observe(d) for d in domains if d.name.isprintable()}

    def _observe(self, domain: libvirt.Domain) -> ObservedTenant:
        files, cgroup = self.machine.files, domain.cgroup
        holders = {setting: direct_pins.holder(files, cgroup, setting) for setting in PINS}
        pins = {
            s: Pin(EMPTY, cgroups.requested(files, holder, s), cgroups.effective(files, holder, s))
            for s, holder in holders.items()
        }
        # `vcpupin` may keep the vCPUs on fewer CPUs than the cgroup has, and that is no fault.
        reach = pins[CPUS].effective | libvirt.vcpu_affinity(files, domain)
        pins[CPUS] = replace(pins[CPUS], effective=reach)
        return ObservedTenant(VMS, domain.name, cgroup, pins, str(domain.pid), direct=True)

    def claims(self) -> Iterator[Claim]:
        yield from (Claim(_HOME, lane.name, lane.cpus) for lane in self.lanes)
        for tenant, lanes in self.found.values():
            yield from (Claim(tenant.cgroup, ln.name, ln.cpus, tenant.subject) for ln in lanes)

    def placements(self) -> Sequence[Placement]:
        return [(tenant, lanes[0] if lanes else None) for tenant, lanes in self.found.values()]

    def complete(self, plan: Plan) -> None:
        unnamed = [Candidate(name) for name, (_, lanes) in self.found.items() if not lanes]
        self.rules.complete(plan, lambda: unnamed)
        plan.failures += self.starts.failures(VMS)
        owned = self.context.ledger.of_kind(VMS)
        plan.forget |= {key for key, _ in owned if key.target not in self.found}

    def pin(self, tenant: ObservedTenant, setting: str, value: CpuSet, releases: bool) -> None:
        direct_pins.write(self.machine, tenant.cgroup, setting, value)

    def read_again(self, names: Sequence[str]) -> Mapping[str, ObservedTenant | Incomplete | None]:
        found = self._read(libvirt.running_domains(self.machine.files))
        return {name: found.get(name) for name in names}
