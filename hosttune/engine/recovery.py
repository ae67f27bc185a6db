"""A lost ledger, rebuilt from the config so that what the config names can be released."""

import os
from collections.abc import Iterator

from hosttune.change import CONFIG, Remark
from hosttune.config.model import Config, slice_name
from hosttune.controls.caps import SETTING as CAP
from hosttune.controls.modes import FILES, GOVERNOR
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.engine.inputs import known_topology
from hosttune.engine.report import STATE
from hosttune.engine.survey import Request, Survey
from hosttune.errors import Refused
from hosttune.ledger import FREQUENCY, GPUS, UNITS, Entry, Key, Ledger
from hosttune.machine import cgroups, sysfs
from hosttune.machine.ports import Machine, read_text


class Recovery:
    def __init__(self, machine: Machine, ledger: Ledger, is_certain: bool) -> None:
        """Unless the loss `is_certain`, hosttune may never have run here.

        It then takes for its own only the settings that are exactly as the config has them.
        """
        self.machine, self.ledger, self.is_certain = machine, ledger, is_certain
        self.failures: list[Remark] = []
        self.unread: frozenset[str] = frozenset()
        self._is_loose = False

    def run(self, config_path: str, kinds: frozenset[str]) -> None:
        if UNITS in kinds:
            self._claim_slices(cgroups.lane_slices(self.machine.files))
        try:
            survey = self._survey(Request(config_path, kinds))
        except Refused as error:
            if self.is_certain or os.path.lexists(config_path):
                self.failures.append(Remark(STATE, _nothing_to_go_by(error)))
            self._still_lost(kinds if self.is_certain else frozenset(), kinds)
            return
        found = dict(self._entries(survey))
        for key, entry in found.items():
            if key not in self.ledger.entries and (
                known := self._original(key, entry, found, survey)
            ):
                self.ledger.entries[key] = known
        self._claim_the_unseen(survey, kinds)
        for control, plan in survey.plans.items():
            if not plan.is_whole:
                self.unread |= {control.kind}
                self.failures += plan.failures
        self._still_lost(self.unread, kinds)

    def _survey(self, request: Request) -> Survey:
        try:
            survey = Survey(self.machine, self.ledger, request, pauses=())
            if survey.placed:
                survey.observe()
                return survey
        except Refused:
            if not self.is_certain:
                raise
        survey = Survey(self.machine, self.ledger, request._replace(adjust=self._loosened), ())
        self._is_loose = True
        survey.observe()
        return survey

    def _loosened(self, config: Config) -> Config:
        """One lane with every tenant. A release needs their names, and not their places."""
        topology, lanes = known_topology(self.machine, self.ledger), config.lanes
        floor = max((policy.floor for policy in topology.policies), default=None)
        merged = (
            lane._replace(
                cores=EMPTY,
                selectors=(),
                rest=False,
                cpus=topology.online,
                max_frequency=floor if any(ln.max_frequency for ln in lanes) else None,
                containers={rule: place for ln in lanes for rule, place in ln.containers.items()},
                other_containers=any(ln.other_containers for ln in lanes),
                units={unit: place for ln in lanes for unit, place in ln.units.items()},
                memory_nodes=topology.memory_nodes
                if any(ln.memory_nodes for ln in lanes)
                else None,
                governor=None,
                energy_preference=None,
                places={key: place for ln in lanes for key, place in ln.places.items()},
            )
            for lane in lanes[:1]
        )
        gpus = (gpu._replace(power_limit=gpu.power_limit and "min") for gpu in config.gpus)
        return config._replace(lanes=tuple(merged), gpus=tuple(gpus))

    def _entries(self, survey: Survey) -> Iterator[tuple[Key, Entry]]:
        for plan in survey.plans.values():
            yield from ((key, entry) for key, entry in plan.keep.items() if entry.wanted)
            for change in plan.changes if self.is_certain else ():
                if not change.releases:
                    yield change.key, change.entry._replace(pending=CONFIG)

    def _original(
        self, key: Key, entry: Entry, found: dict[Key, Entry], survey: Survey
    ) -> Entry | None:
        """What was found at first is lost, and what is there now may be hosttune's own value."""
        if key.kind == GPUS:
            return entry._replace(found="0")  # a driver starts with persistence off
        if key.kind != FREQUENCY or key.setting not in FILES:
            return entry
        # Policies start alike, so one on which the config sets no mode shows how this one began.
        policies = survey.context.topology.policies
        for policy in policies:
            if not any(Key(FREQUENCY, setting, policy.name) in found for setting in FILES):
                path = sysfs.policy_path(policy.name, FILES[key.setting])
                return entry._replace(found=read_text(self.machine.files, path))
        if key.setting != GOVERNOR:
            return entry._replace(found="")  # the driver's default
        cpus = CpuSet.union(policy.cpus for policy in policies if policy.name == key.target)
        message = f"the governor is not released, {_FORGOTTEN}"
        self.failures.append(Remark(FREQUENCY, message, cpus))
        return None

    def _claim_the_unseen(self, survey: Survey, kinds: frozenset[str]) -> None:
        lanes, topology = survey.config.lanes if survey.config else (), survey.context.topology
        if UNITS in kinds and self.is_certain:
            self._claim_slices([slice_name(lane.name) for lane in lanes])
        if FREQUENCY not in kinds or not self.is_certain:
            return
        if self._is_loose and any(lane.governor or lane.energy_preference for lane in lanes):
            message = f"governors and energy preferences are not released, {_FORGOTTEN}"
            self.failures.append(Remark(FREQUENCY, message))
        if any(lane.max_frequency for lane in lanes):
            policies = {*self.machine.files.list(sysfs.CPUFREQ)}
            for name in policies & {f"policy{cpu}" for cpu in topology.present - topology.online}:
                self._claim(Key(FREQUENCY, CAP, name))

    def _claim_slices(self, names: list[str]) -> None:
        for name in names:
            for setting in cgroups.FILES:
                self._claim(Key(UNITS, setting, name))

    def _claim(self, key: Key) -> None:
        self.ledger.entries.setdefault(key, Entry(pending=CONFIG, boot=self.ledger.header.boot))

    def _still_lost(self, unread: frozenset[str], tried: frozenset[str]) -> None:
        lost = {*self.ledger.header.lost} - tried | unread
        self.ledger.header = self.ledger.header._replace(lost=tuple(sorted(lost)))


_FORGOTTEN = "since only the lost ledger knew the first value; set it by hand, or reboot"


def _nothing_to_go_by(refusal: Refused) -> str:
    return (
        "caps, pins and GPU limits may be left in force, since neither a ledger nor the config "
        f"says which they are ({refusal.problems[0]}); run this again with -c and a config "
        "that names them"
    )
