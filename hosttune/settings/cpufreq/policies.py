"""What the settings of a cpufreq policy have in common: each is one file of that policy."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hosttune.change import Change, Remark, Target, V
from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, Problem
from hosttune.kinds import FREQUENCY
from hosttune.layout.model import Lane, lent_under
from hosttune.ledger import Entry, Key
from hosttune.machine.cpufreq import BOOST_FILE, MAIN_SWITCH, NO_TURBO
from hosttune.machine.ports import Files
from hosttune.machine.sysfs import CPU, INTEL_PSTATE, policy_path, read_list
from hosttune.settings.base import Setting, Verdict
from hosttune.topology import Policy, Topology

# A change of the driver's mode starts every policy afresh, and boost can overwrite a limit.
_SWITCHES = (f"{CPU}/amd_pstate/status", f"{INTEL_PSTATE}/status", MAIN_SWITCH, NO_TURBO)


@dataclass(frozen=True, kw_only=True)
class OfPolicy(Target[V]):
    policy: Policy
    reading: int = 0  # for a limit, what its file says; `value` is the request behind that
    cap: int = 0  # for a floor, the cap above it


class PolicySetting(Setting[OfPolicy[V], V]):
    kind = FREQUENCY
    file = BOOST_FILE
    changed_by: tuple[str, ...] = ()  # the other files of a policy whose write can change it
    is_of_a_core = True  # the threads of a core share one clock, so one thread alone cannot have it

    @abstractmethod
    def look_at(self, policy: Policy) -> OfPolicy[V] | None:
        """None where its file cannot be read."""

    def is_named(self, policy: Policy) -> bool:
        lane = self.lane_of(policy)
        return lane is not None and lane.value(self.names[0]) is not None

    def targets(self) -> Iterator[OfPolicy[V]]:
        entries = self.context.ledger.entries
        for policy in self.context.topology.policies:
            if self.is_named(policy) or self.key(policy) in entries:
                if target := self.look_at(policy):
                    yield target
                else:
                    self.fail(f"{self.file} cannot be read", policy.cpus)

    def finish(self) -> None:
        """An offline policy takes no write, and returns with the values that it had.

        Its entry gets this layout's stamp, so that a change on its return is put down to hardware.
        """
        online = {policy.name for policy in self.context.topology.policies}
        for key, entry in self.context.ledger.of_kind(FREQUENCY):
            is_policys = key.setting in self.names and key.target.startswith("policy")
            # One that was on loan keeps the stamp that says so.
            if is_policys and key.target not in online and not _was_lent(key, entry):
                self.plan.keep[key] = replace(entry, layout=self.context.layout.stamp(FREQUENCY))

    def read(self, change: Change[OfPolicy[V], V]) -> OfPolicy[V] | None:
        target = self.look_at(change.target.policy)
        if not change.cpus & read_list(self.files, f"{CPU}/online"):
            return None
        if not target:
            raise Incomplete(f"{self.file} cannot be read")
        return target

    def write(self, change: Change[OfPolicy[V], V]) -> None:
        self.files.write(policy_path(change.key.target, self.file), str(change.goal.value))

    def key(self, policy: Policy) -> Key:
        return Key(FREQUENCY, self.names[0], policy.name)

    def lane_of(self, policy: Policy) -> Lane | None:
        return self._lanes.get(policy.cpus.lowest)

    @cached_property
    def _lanes(self) -> dict[int, Lane]:
        return self.context.layout.lane_by_cpu()

    def target(self, policy: Policy, value: V) -> OfPolicy[V]:
        """With what its lane wants."""
        lane = self.lane_of(policy)
        want = lane.settings.get(self.names[0]) if lane else None
        return OfPolicy(
            key=self.key(policy),
            value=value,
            wanted=want.value if want else None,
            only_heat=bool(want and want.only_heat),
            is_trial=bool(policy.cpus & self.context.layout.lent),
            lane=lane.name if lane else "",
            cpus=policy.cpus,
            policy=policy,
        )

    @classmethod
    def watched_files(cls, files: Files, key: Key, entry: Entry) -> Sequence[str]:
        return [
            *(policy_path(key.target, name) for name in (cls.file, *cls.changed_by)),
            *_SWITCHES,
        ]

    def leftovers(self, entries: Mapping[Key, Entry]) -> Iterable[Remark]:
        policies = offline_policies(self.context.topology)
        for key, entry in entries.items():
            if key.target in policies and self.needs_release(entry):
                message = (
                    f"{key.setting} is not released: the kernel takes no write while they are "
                    "offline, and they return with it; bring them online, and run this "
                    "command again"
                )
                yield Remark(FREQUENCY, message, policies[key.target])

    def needs_release(self, entry: Entry) -> bool:
        return bool(entry.pending or entry.wanted)

    def judge(self) -> Verdict:
        name, topology = self.names[0], self.context.topology
        lanes = [lane for lane in self.context.layout.lanes if lane.value(name) is not None]
        verdicts = [Verdict([*self._split_groups()])] if lanes else []
        for lane in lanes:
            policies = [policy for policy in topology.policies if policy.cpus & lane.cpus]
            verdicts.append(self.judge_lane(lane, policies))
            if bare := lane.cpus - CpuSet.union(policy.cpus for policy in policies):
                fix = "load one, or remove the key (most virtual machines have none)"
                what = f"CPUs {bare} have no cpufreq driver"
                verdicts.append(Verdict(absent=[Problem(what, fix, lane.settings[name].place)]))
        return Verdict.of(verdicts)

    def judge_lane(self, lane: Lane, policies: Sequence[Policy]) -> Verdict:
        return Verdict()

    def _split_groups(self) -> Iterable[Problem]:
        """CPUs that clock together must be set alike. One problem for each lane."""
        name, topology = self.names[0], self.context.topology
        lane_of = {cpu: ln for ln in self.context.layout.lanes for cpu in ln.cpus | ln.offline}
        problems: dict[str, Problem] = {}
        for cpus, bond in topology.clock_groups(with_cores=self.is_of_a_core):
            members = [lane_of.get(cpu) for cpu in cpus]
            if len({lane.value(name) if lane else None for lane in members}) > 1:
                lane = next(lane for lane in members if lane and lane.value(name) is not None)
                what = f"CPUs {cpus} {bond}, but would not have the same {name}"
                fix = f"put them in one lane, or give their lanes the same {name}"
                problems.setdefault(lane.name, Problem(what, fix, lane.settings[name].place))
        return problems.values()


def _was_lent(key: Key, entry: Entry) -> bool:
    return any(key.target == f"policy{cpu}" for cpu in lent_under(entry.layout))


def offline_policies(topology: Topology) -> dict[str, CpuSet]:
    """A policy is named after its first CPU."""
    return {f"policy{cpu}": CpuSet([cpu]) for cpu in topology.present - topology.online}
