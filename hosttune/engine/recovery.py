"""A lost ledger, rebuilt from the config so that what the config names can be released."""

import os
from collections.abc import Iterator
from contextlib import suppress

from hosttune.change import CONFIG, Remark
from hosttune.config.model import Config
from hosttune.cpuset import EMPTY
from hosttune.engine.inputs import known_topology
from hosttune.engine.report import STATE
from hosttune.engine.survey import Request, Survey
from hosttune.errors import Refused
from hosttune.kinds import load_all
from hosttune.ledger import Entry, Key, Ledger
from hosttune.machine.ports import Machine
from hosttune.views import Loss


class Recovery:
    def __init__(self, machine: Machine, ledger: Ledger, is_certain: bool) -> None:
        """Unless the loss `is_certain`, hosttune may never have run here.

        It then takes for its own only the settings that are exactly as the config has them.
        """
        self.machine, self.ledger, self.is_certain = machine, ledger, is_certain
        self.failures: list[Remark] = []
        self.unread: frozenset[str] = frozenset()
        self._is_placed = True

    def keep(self, config_path: str, kinds: frozenset[str]) -> None:
        """Before an ordinary pass, which would take hosttune's own values for the first ones."""
        with suppress(Refused):  # the pass reports it
            survey = Survey(self.machine, self.ledger, Request(config_path, kinds), pauses=())
            survey.observe()
            self._claim(kinds & survey.named_kinds, survey.config, dict(self._named(survey)))

    def release(self, config_path: str, kinds: frozenset[str]) -> None:
        """Before a pass that releases these kinds."""
        try:
            survey = self._survey(Request(config_path, kinds))
        except Refused as error:
            if self.is_certain or os.path.lexists(config_path):
                self.failures.append(Remark(STATE, _nothing_to_go_by(error)))
            self._claim(kinds, None, {})
            return
        named = dict(self._named(survey))
        if not self._is_placed:  # one lane stood in for all, so its name means nothing
            named = {key: entry._replace(lane="") for key, entry in named.items()}
        self._claim(kinds, survey.config, named)
        self.unread = survey.unread_kinds
        for plan in survey.plans.values():
            self.failures += () if plan.is_whole else plan.failures
        lost = {*self.ledger.header.lost} - kinds | self.unread
        self.ledger.header = self.ledger.header._replace(lost=tuple(sorted(lost)))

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
        self._is_placed = False
        survey.observe()
        return survey

    def _loosened(self, config: Config) -> Config:
        """One lane with every tenant. A release needs their names, and not their places."""
        topology, lanes = known_topology(self.machine, self.ledger), config.lanes
        merged = (
            lane._replace(
                cores=EMPTY,
                selectors=(),
                rest=False,
                cpus=topology.online,
                containers={rule: place for ln in lanes for rule, place in ln.containers.items()},
                other_containers=any(ln.other_containers for ln in lanes),
                units={unit: place for ln in lanes for unit, place in ln.units.items()},
                memory_nodes=topology.memory_nodes
                if any(ln.memory_nodes for ln in lanes)
                else None,
                settings={},
                places={key: place for ln in lanes for key, place in ln.places.items()},
            )
            for lane in lanes[:1]
        )
        loose = config._replace(lanes=tuple(merged))
        for kind in load_all(config.kinds):
            loose = kind.loosen(config, loose, topology)
        return loose

    def _named(self, survey: Survey) -> Iterator[tuple[Key, Entry]]:
        for plan in survey.plans.values():
            yield from ((key, entry) for key, entry in plan.keep.items() if entry.wanted)
            for change in plan.changes if self.is_certain else ():
                if not change.releases:
                    yield change.key, change.entry._replace(pending=CONFIG)

    def _claim(self, kinds: frozenset[str], config: Config | None, named: dict[Key, Entry]) -> None:
        topology, boot = known_topology(self.machine, self.ledger), self.ledger.header.boot
        for kind in load_all(kinds):
            own = {key: entry for key, entry in named.items() if key.kind == kind.name}
            loss = Loss(self.machine, topology, config, own, self.is_certain, self._is_placed)
            entries, failures = kind.recover(loss)
            self.failures += failures
            for key, entry in entries.items():
                self.ledger.entries.setdefault(
                    key, entry if key in own else entry._replace(boot=boot)
                )


def _nothing_to_go_by(refusal: Refused) -> str:
    return (
        "caps, pins and GPU limits may be left in force, since neither a ledger nor the config "
        f"says which they are ({refusal.problems[0]}); run this again with -c and a config "
        "that names them"
    )
