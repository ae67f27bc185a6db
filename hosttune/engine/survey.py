"""The reading half of a pass: every setting of some kinds, compared with one layout."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from hosttune.change import AnyChange, Outcome, Plan, Remark, Tenant
from hosttune.context import Context
from hosttune.engine.compare import compare
from hosttune.engine.read_back import read_back
from hosttune.errors import Incomplete, NoAnswer, listed
from hosttune.kinds import LANE_KINDS, SLOW_KINDS, TENANT_KINDS
from hosttune.layout.model import Layout
from hosttune.settings.base import AnySetting
from hosttune.settings.table import all_settings


class Survey:
    def __init__(self, context: Context, kinds: frozenset[str], named: frozenset[str]) -> None:
        """Only the `named` kinds have anything to set or to release, so no other is imported."""
        self.context, self.kinds, self.named_kinds = context, kinds, named
        self._unreachable = dict(context.unreachable)
        self.settings = self._compared(kinds if context.layout.is_placed else kinds - LANE_KINDS)

    def _compared(self, kinds: frozenset[str]) -> list[AnySetting]:
        settings = [each(self.context) for each in all_settings(kinds & self.named_kinds)]
        # Slow kinds go first, or what was read of the tenants would go stale meanwhile.
        for setting in sorted(settings, key=lambda setting: setting.kind not in SLOW_KINDS):
            try:
                compare(setting)
            except Incomplete as error:  # one failure does not stop the rest
                self._unreachable[kind := setting.kind] = error
                tenants, setting.plan = setting.plan.tenants, Plan()
                is_late = isinstance(error, NoAnswer)
                setting.plan.failures.append(Remark(kind, f"{kind}: {error}", is_late=is_late))
                setting.plan.tenants, setting.plan.is_whole = tenants, False
        return settings

    def again(self, layout: Layout, kinds: frozenset[str]) -> "Survey":
        """A fresh look at these kinds. It does not wait again for what gave no answer."""
        context = replace(
            self.context, layout=layout, unreachable=self._unreachable, planned={}, readings={}
        )
        return Survey(context, kinds, self.named_kinds)

    def with_layout(self, layout: Layout) -> "Survey":
        """With the lanes elsewhere. The plans of the kinds that need no lanes stay as they are."""
        survey = self.again(layout, self.kinds & LANE_KINDS)
        survey.kinds = self.kinds
        survey.settings += (each for each in self.settings if each.kind not in LANE_KINDS)
        return survey

    @property
    def plans(self) -> list[Plan]:
        return [setting.plan for setting in self.settings]

    @property
    def changes(self) -> list[AnyChange]:
        return [change for plan in self.plans for change in plan.changes]

    @cached_property
    def tenants(self) -> list[Tenant]:
        """Of every kind, even one that this pass leaves alone: a write can harm those too."""
        settings = [*self.settings, *self._compared(TENANT_KINDS - self.kinds)]
        return [tenant for setting in settings for tenant in setting.plan.tenants]

    @property
    def unread_kinds(self) -> frozenset[str]:
        return frozenset(each.kind for each in self.settings if not each.plan.is_whole)

    @property
    def failures(self) -> list[Remark]:
        absent = [
            Remark(min(absence.kinds & self.kinds), str(absence.problem))
            for absence in self.context.layout.absent
            if absence.kinds & self.kinds
        ]
        return [*dict.fromkeys([*absent, *(f for plan in self.plans for f in plan.failures)])]

    def foreseen(self, changes: Sequence[AnyChange]) -> tuple[list[Outcome], list[str]]:
        """What would fail if these changes were made, and notes. It writes nothing."""
        outcomes, notes = [], []
        for setting in self.settings:
            doomed, more = setting.foresee(changes)
            outcomes += read_back(setting, doomed, {})
            notes += more
        return outcomes, notes

    def leftovers(self, released: frozenset[str], outcomes: Sequence[Outcome]) -> Iterator[Remark]:
        """What was to be released and is still owned. A way out must not end in silence on it."""
        reported = {outcome.change.key for outcome in outcomes if outcome.is_stopped}
        for kind in sorted(released & self.kinds & self.named_kinds):
            owned = self.context.ledger.of_kind(kind)
            entries = {k: e for k, e in owned if k not in reported and not e.gone_since}
            for setting in self.settings:
                yield from setting.leftovers({k: e for k, e in entries.items() if setting.owns(k)})
            unreached = {key.target: None for key, e in entries.items() if e.wanted or e.pending}
            if unreached and kind in self.unread_kinds:
                yield Remark(kind, f"{kind} that are not released: {listed(unreached, 100)}")
