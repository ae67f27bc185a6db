"""A lost ledger, rebuilt from the config so that what the config names can be released."""

import os
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace

from hosttune.change import CONFIG, Remark
from hosttune.config.load import load_config
from hosttune.config.model import Config, Want
from hosttune.context import Context
from hosttune.cpuset import EMPTY
from hosttune.engine.results import STATE
from hosttune.engine.survey import Survey
from hosttune.errors import Refused
from hosttune.ledger import Entry, Key, Ledger
from hosttune.machine.ports import Machine
from hosttune.passes.inputs import bare_context, wanted_on
from hosttune.passes.request import Request, surveyed
from hosttune.policy.steps import Inputs
from hosttune.settings.base import Loss
from hosttune.settings.table import all_settings
from hosttune.topology import Topology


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
            found = surveyed(self.machine, self.ledger, Request(config_path, kinds))
            survey = found.survey
            self._claim(
                survey.context, kinds & survey.named_kinds, found.config, dict(self._named(survey))
            )

    def release(self, config_path: str, kinds: frozenset[str]) -> None:
        """Before a pass that releases these kinds."""
        try:
            config, survey = load_config(config_path), self._survey(Request(config_path, kinds))
        except Refused as error:
            if self.is_certain or os.path.lexists(config_path):
                self.failures.append(Remark(STATE, _nothing_to_go_by(error)))
            self._claim(bare_context(self.machine, self.ledger), kinds, None, {})
            return
        named = dict(self._named(survey))
        if not self._is_placed:  # one lane stood in for all, so its name means nothing
            named = {key: replace(entry, lane="") for key, entry in named.items()}
        self._claim(survey.context, kinds, config, named)
        self.unread = survey.unread_kinds
        self.failures += {
            f: None for plan in survey.plans if not plan.is_whole for f in plan.failures
        }
        lost = {*self.ledger.header.lost} - kinds | self.unread
        self.ledger.header = replace(self.ledger.header, lost=tuple(sorted(lost)))

    def _survey(self, request: Request) -> Survey:
        try:
            survey = surveyed(self.machine, self.ledger, request).survey
            if survey.context.layout.is_placed:
                return survey
        except Refused:
            if not self.is_certain:
                raise
        self._is_placed = False
        config, as_if_applied = load_config(request.config_path), copy(self.ledger)
        # What does not fit the machine is then skipped, and not refused.
        as_if_applied.header = replace(self.ledger.header, validated=config.digest, unfinished="")
        context = bare_context(self.machine, as_if_applied)
        layout = wanted_on(context, Inputs(_in_one_lane(config, context.topology)), request.kinds)
        named = config.kinds | {key.kind for key in self.ledger.entries}
        return Survey(replace(context, layout=layout), request.kinds, named)

    def _named(self, survey: Survey) -> Iterator[tuple[Key, Entry]]:
        for plan in survey.plans:
            yield from ((key, entry) for key, entry in plan.keep.items() if entry.wanted)
            for change in plan.changes if self.is_certain else ():
                if not change.releases:
                    yield change.key, replace(change.entry, pending=CONFIG)

    def _claim(
        self,
        context: Context,
        kinds: frozenset[str],
        config: Config | None,
        named: dict[Key, Entry],
    ) -> None:
        """In the order of a release, so that a setting sees those that rest on it."""
        for setting in (each(context) for each in reversed(all_settings(kinds))):
            own = {key: entry for key, entry in named.items() if setting.owns(key)}
            entries = setting.recover(Loss(config, own, self.is_certain, self._is_placed))
            self.failures += (each for each in setting.plan.failures if each not in self.failures)
            for key, entry in entries.items():
                boot = entry.boot if key in own else self.ledger.header.boot
                self.ledger.entries.setdefault(key, replace(entry, boot=boot))


def _in_one_lane(config: Config, topology: Topology) -> Config:
    """A release needs the names of the tenants and the settings, and not their places."""
    lanes, wants = config.lanes, dict[str, Want]()
    for key, want in (item for lane in lanes for item in lane.settings.items()):
        if isinstance(want.value, dict) and key in wants:  # a list of names
            wants[key] = replace(want, value=wants[key].value | want.value)
        elif want.value is not None:
            wants[key] = want
    merged = (
        replace(
            lane,
            cores=EMPTY,
            selectors=(),
            rest=False,
            cpus=topology.online,
            containers={rule: place for ln in lanes for rule, place in ln.containers.items()},
            other_containers=any(ln.other_containers for ln in lanes),
            units={unit: place for ln in lanes for unit, place in ln.units.items()},
            memory_nodes=topology.memory_nodes if any(ln.memory_nodes for ln in lanes) else None,
            settings=wants,
            places={key: place for ln in lanes for key, place in ln.places.items()},
        )
        for lane in lanes[:1]
    )
    return replace(config, lanes=tuple(merged), profiles=(), targets={})


def _nothing_to_go_by(refusal: Refused) -> str:
    return (
        "caps, pins and GPU limits may be left in force, since neither a ledger nor the config "
        f"says which they are ({refusal.problems[0]}); run this again with -c and a config "
        "that names them"
    )
