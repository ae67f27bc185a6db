"""The lane key `boost`: whether a lane's CPUs may run above their base clock.

A driver that can boost has one main switch for all CPUs. From Linux 6.12, most drivers also give
each policy a switch of its own, which counts only while the main one is on.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hosttune.change import Change, Effect, Outcome, Phase, Plan, Remark, Result
from hosttune.config.model import Config
from hosttune.control import Control, Errors, Inquiry, Verdict
from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, Problem, listed
from hosttune.kinds import FREQUENCY
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key, Ledger
from hosttune.machine.ports import Files, read_number
from hosttune.machine.sysfs import CPUFREQ, INTEL_PSTATE, policy_path, read_release
from hosttune.settings.cpufreq.config import BOOST, clocks, with_clocks
from hosttune.settings.cpufreq.offline import offline_entries
from hosttune.topology import Policy, Topology
from hosttune.views import ConfigLine, Gauge, ProposedLane

ON, OFF = "on", "off"
MAIN = Key(FREQUENCY, BOOST, "all")
MAIN_SWITCH, NO_TURBO = f"{CPUFREQ}/{BOOST}", f"{INTEL_PSTATE}/no_turbo"

_WORDS = {True: ON, False: OFF, None: ""}


class Switch(NamedTuple):
    path: str
    value: str  # ON, OFF, or empty where the file cannot be read

    @classmethod
    def at(cls, files: Files, path: str) -> "Switch":
        number = read_number(files, path)
        return cls(path, "" if number is None else _WORDS[bool(number) != (path == NO_TURBO)])

    def text_for(self, value: str) -> str:
        return str(int((value == ON) != (self.path == NO_TURBO)))


def main_switch(files: Files) -> Switch:
    intel = Switch.at(files, NO_TURBO)
    return intel if intel.value else Switch.at(files, MAIN_SWITCH)


def own_switches(files: Files, policies: Sequence[Policy]) -> dict[str, Switch]:
    """By policy. It is empty where the driver has only the main switch."""
    # Before 6.12, a driver with a table has the files, but may boost while they read 0.
    if any(policy.steps for policy in policies) and (read_release(files) or (6, 12)) < (6, 12):
        return {}
    switches = {p.name: Switch.at(files, policy_path(p.name, BOOST)) for p in policies}
    return switches if any(switch.value for switch in switches.values()) else {}


class Boost(Control):
    kind = FREQUENCY

    def observe(self) -> None:
        files, self.policies = self.machine.files, self.context.topology.policies
        self.main, self.own = main_switch(files), own_switches(files, self.policies)

    def plan(self) -> Plan:
        plan = Plan()
        plan.keep = offline_entries(self.context, [BOOST])
        plan.keep.pop(MAIN, None)
        if not self.policies:
            return plan
        main = self._plan_main(plan)
        lane_of = self.context.layout.lane_by_cpu()
        # The main switch turns every policy on, so those that did not ask for it are held off.
        others = OFF if main.entry.wanted == ON and main.entry.found == OFF else ""
        for policy in self.policies:
            lane = lane_of.get(policy.cpus.lowest)
            self._plan_policy(plan, policy, lane, _wish(lane) or others, main.new)
        return plan

    def switched_policies(self) -> dict[str, Policy]:
        """The policies that this pass switches, as they will be. Their caps are written again."""
        switched = {}
        for change in self.plan().changes:  # a policy's own switch is later, and so it wins
            for policy in (policy for policy in self.policies if policy.cpus & change.cpus):
                is_on = change.new == ON
                turbo_limit = 0 if is_on else policy.turbo_limit
                switched[policy.name] = policy._replace(boost=is_on, turbo_limit=turbo_limit)
        return switched

    def _plan_main(self, plan: Plan) -> Change:
        """The change's `new` is what the main switch will be, whether or not it is written."""
        wishes = {_wish(lane) for lane in self.context.layout.lanes}
        cpus, now = CpuSet.union(policy.cpus for policy in self.policies), self.main.value
        wanted = (ON if ON in wishes else "") if self.own else next(iter(wishes), "")
        change = self._change(MAIN, "", cpus, now, now, wanted)
        if self.own:
            entry = change.entry._replace(found=OFF) if wanted and now == OFF else change.entry
            change = change._replace(subject="cpufreq main switch", entry=entry)
        elif len(wishes) > 1:
            return change._replace(new=now)  # `judge` has reported that the lanes disagree
        if not now:
            plan.forget.add(MAIN)
            return change._replace(new=now)
        _settle(plan, change, is_needed=change.new != now)
        return change

    def _plan_policy(
        self, plan: Plan, policy: Policy, lane: Lane | None, wanted: str, main: str
    ) -> None:
        key = Key(FREQUENCY, BOOST, policy.name)
        if not self.own or not (wanted or key in self.context.ledger.entries):
            plan.forget.add(key)
            return
        own, is_main_off = self.own[policy.name].value, self.main.value == OFF
        if not own:
            plan.failures.append(Remark(FREQUENCY, f"{BOOST} cannot be read", policy.cpus))
            return
        # Turning the main switch on turns each policy's on, so that is what they are found with.
        old, found = (OFF, ON) if is_main_off else (own, own)
        change = self._change(key, lane.name if lane else "", policy.cpus, old, found, wanted)
        _settle(plan, change, is_needed=main != OFF and (is_main_off or change.new != own))

    def _change(
        self, key: Key, lane: str, cpus: CpuSet, old: str, found: str, wanted: str
    ) -> Change:
        entry, driver = self.context.entry(key, found, wanted, lane), self.policies[0].driver
        if entry.identity not in ("", driver) or entry.found not in (ON, OFF):
            entry = entry._replace(found=found)  # a new driver starts its switches afresh
        new = wanted or entry.found
        return Change(
            key=key,
            subject="",
            lane=lane,
            old=old,
            new=new,
            phase=Phase.PREPARE,
            cause=self.context.cause(key, wanted or "released"),
            entry=entry._replace(identity=driver),
            cpus=cpus,
            effect=Effect.VISIBLE if new != old else Effect.HIDDEN,
            forget=not wanted,
        )

    def write(self, changes: Sequence[Change]) -> Errors:
        errors = {}
        for change in changes:  # the main switch is planned first
            switch = self._switch(change)
            try:
                self.machine.files.write(switch.path, switch.text_for(change.new))
            except Incomplete as error:
                hint = "; the firmware may have boost disabled" if change.new == ON else ""
                errors[change.key] = f"{error}{hint}"
        return errors

    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]:
        outcomes = []
        for change in changes:
            value = Switch.at(self.machine.files, self._switch(change).path).value
            if value == change.new:
                outcomes.append(Outcome(change, Result.DONE, value))
            else:
                detail = errors.get(change.key, f"it reads {value or 'nothing'} after the write")
                outcomes.append(Outcome(change, Result.FAILED, value, detail))
        return outcomes

    def _switch(self, change: Change) -> Switch:
        return self.main if change.key == MAIN else self.own[change.key.target]


def _wish(lane: Lane | None) -> str:
    return _WORDS[clocks(lane).boost]


def _settle(plan: Plan, change: Change, is_needed: bool) -> None:
    if is_needed:
        plan.changes.append(change)
    elif change.forget:
        plan.forget.add(change.key)
    else:
        plan.keep[change.key] = change.entry._replace(settled=change.old)


def judge(inquiry: Inquiry) -> Verdict:
    """A config that once applied is not refused, or a change of driver would cost it its caps."""
    problems = [*_problems(inquiry)]
    if not inquiry.is_applied:
        return Verdict(refusals=problems)
    return Verdict(absent=[p._replace(what=f"{p.what}, so boost is skipped") for p in problems])


def _problems(inquiry: Inquiry) -> Iterator[Problem]:
    files, policies = inquiry.machine.files, inquiry.topology.policies
    asking = [lane for lane in inquiry.config.lanes if clocks(lane).boost is not None]
    if not policies or not inquiry.lanes or own_switches(files, policies):
        return
    driver, first = policies[0].driver, asking[0]
    if not main_switch(files).value:
        fix = "remove the key; a newer kernel, or enabling boost in the firmware, may bring one"
        for lane in asking:
            yield Problem(f"{driver} has no boost switch here", fix, lane.places[BOOST])
    elif others := [ln.name for ln in inquiry.lanes if clocks(ln).boost != clocks(first).boost]:
        what = (
            f"{driver} has one boost switch for all CPUs here, so this would also set "
            f"{'lanes' if others[1:] else 'lane'} {listed(others)}"
        )
        fix = "give every lane the same boost, or slow one lane with max_frequency"
        yield Problem(what, fix, first.places[BOOST])


def as_configured(inquiry: Inquiry) -> Inquiry:
    """The machine once its switches are set, which decides whether a cap can bind."""
    lane_of = {cpu: lane for lane in inquiry.lanes for cpu in lane.cpus}
    topology = inquiry.topology
    policies = (clocks(lane_of.get(p.cpus.lowest)).boosted(p) for p in topology.policies)
    return inquiry._replace(topology=topology._replace(policies=tuple(policies)))


def loosen(config: Config, merged: Config, topology: Topology) -> Config:
    can_switch = any(policy.boost is not None for policy in topology.policies)
    if not can_switch or all(clocks(lane).boost is not False for lane in config.lanes):
        return merged
    lanes = (with_clocks(lane, clocks(lane)._replace(boost=False)) for lane in merged.lanes)
    return merged._replace(lanes=tuple(lanes))


def recover(entries: Mapping[Key, Entry]) -> dict[Key, Entry]:
    """Without the ledger, to release boost is to lift the limit."""
    return {k: e._replace(found=ON) if k.setting == BOOST else e for k, e in entries.items()}


def propose(lane: ProposedLane, topology: Topology) -> Iterator[ConfigLine]:
    """Adopts boost that was turned off for just some CPUs, which only a person would have done."""
    policies = [policy for policy in topology.policies if policy.cpus & lane.cpus]
    if not any(policy.boost for policy in topology.policies):
        return
    off = CpuSet.union(policy.cpus for policy in policies if policy.boost is False)
    if lane.cpus <= off and lane.clocks_alone:
        yield ConfigLine(f"{BOOST}: false", "found off")
    elif off:
        yield ConfigLine(
            remark=f"Boost is off on CPUs {off}. `boost: false` turns it off for the whole lane."
        )


def gauge(ledger: Ledger) -> Gauge:
    wanted = [entry for key, entry in ledger.of_kind(FREQUENCY) if key.setting == BOOST]
    by_lane = {entry.lane: entry.wanted for entry in wanted if entry.wanted}
    if by_lane.keys() == {""}:  # only the main switch, which every lane has asked for
        by_lane = dict.fromkeys(ledger.lanes, by_lane[""])
    values = {lane: float(value == ON) for lane, value in by_lane.items() if lane in ledger.lanes}
    return Gauge("lane_boost", "1 or 0 for a lane that turns boost on or off.", values)
