"""Rules in doubt: two that match one tenant, a new one with a typo, one whose tenants are gone."""

import fnmatch
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher, get_close_matches

from hosttune.change import Plan, Remark, tenant_subject
from hosttune.config.load import digest_of
from hosttune.config.model import is_glob
from hosttune.context import Context
from hosttune.errors import listed, printable, quoted
from hosttune.layout.model import Lane
from hosttune.ledger import LOST_RULE_FIX, Key, Rule
from hosttune.machine.ports import CPUS

MOST_REMEMBERED = 24  # traits and likely tenants of one rule
LONGEST_TEXT = 200
_ALIKE = 0.75  # two names are alike from this share of matching letters


@dataclass(frozen=True)
class Candidate:
    """Something that a rule could match."""

    name: str
    is_running: bool = True
    spellings: Sequence[str] = ()  # the rules that would match it, beside its name
    traits: Sequence[str] = ()  # what it keeps under another name, such as its image


@dataclass(frozen=True)
class Matches:
    """One rule of the config, with what it matches."""

    text: str
    lane: Lane
    candidates: Sequence[Candidate]

    @property
    def id(self) -> str:
        return _id_of(self.text)


class Rules:
    """The rules of one kind, for the length of one pass."""

    def __init__(self, context: Context, kind: str, rules: Iterable[Matches]) -> None:
        self.context, self.kind, self.rules = context, kind, [*rules]
        self.known = context.ledger.rules.get(kind)
        # A first pass has nothing to compare with, so no rule is new to it.
        new = (rule for rule in self.rules if self.known is not None and rule.id not in self.known)
        self.suspects = [rule for rule in new if not rule.candidates]
        self.kept: list[Candidate] = []
        self.conflicts: list[str] = []

    def settle(self, candidate: Candidate, lanes: Sequence[Lane], is_named: bool) -> list[Lane]:
        """Its one lane, or none. A doubt never gives a tenant a lane that it did not have.

        `lanes` are those that would take it, by a rule if it `is_named`.
        """
        name, before = candidate.name, self._lane_before(candidate.name)
        home = self.context.layout.lane(before)
        if len(lanes) > 1:
            kept = [lane for lane in lanes if lane == home]
            both = " and ".join(lane.name for lane in lanes)
            result = f"stays in lane {kept[0].name}" if kept else "gets neither"
            subject = tenant_subject(self.kind, name)
            self.conflicts.append(f"{subject} matches lanes {both}, so it {result}; narrow a rule")
            return kept
        may_be_typo = self.suspects and before and candidate.is_running and not is_named
        if may_be_typo and (home := home or self._renamed(before)) and home not in lanes:
            self.kept.append(candidate)
            return [home]
        return [*lanes]

    def _renamed(self, name: str) -> Lane | None:
        """The new lane on that one's CPUs, if it has a rule in doubt."""
        in_force = self.context.ledger.lanes
        new = (rule.lane for rule in self.suspects if rule.lane.name not in in_force)
        return next((ln for ln in new if name in in_force and ln.cpus & in_force[name].cpus), None)

    def _lane_before(self, name: str) -> str:
        entry = self.context.ledger.entries.get(Key(self.kind, CPUS, name))
        if entry and entry.wanted:
            return entry.lane
        # A named slice has no entry of this kind while it is mixed.
        rule = (self.known or {}).get(_id_of(name)) if name.endswith(".slice") else None
        return rule.lane if rule else ""

    def complete(self, plan: Plan, unnamed: Callable[[], Iterable[Candidate]]) -> None:
        """`unnamed` gives those that no rule matches."""
        plan.failures += (Remark(self.kind, conflict) for conflict in self.conflicts)
        if self.kept:  # the ledger keeps the old rules, so that the new ones stay new
            plan.failures += (Remark(self.kind, self._failure(rule)) for rule in self.suspects)
        elif self.context.container_ids is None and self.kind not in self.context.layout.released:
            plan.rules = {rule.id: self._record(rule, unnamed) for rule in self.rules}
            for name in (name for name, rule in plan.rules.items() if rule.is_lost):
                plan.notes.append(Remark(self.kind, f"{plan.rules[name].trouble}; {LOST_RULE_FIX}"))
                if not (self.known or {}).get(name, Rule()).is_lost:
                    plan.news.append(plan.notes[-1])

    def _failure(self, rule: Matches) -> str:
        spellings = [text for each in self.kept for text in (each.name, *each.spellings)]
        near = get_close_matches(rule.text[:LONGEST_TEXT], spellings, n=1)
        hint = f"did you mean {quoted(near[0])}? " if near else ""
        return (
            f"the new rule {quoted(rule.text)} of lane {rule.lane.name} matches nothing, so these "
            f"keep their lane: {listed(each.name for each in self.kept)}; {hint}`hosttune edit` "
            "corrects it. If they are meant to leave, drop their old rule in one edit, and add the "
            "new one in the next"
        )

    def _record(self, rule: Matches, unnamed: Callable[[], Iterable[Candidate]]) -> Rule:
        before = (self.known or {}).get(rule.id, Rule())
        record = Rule(_plain(rule.text), rule.lane.name, before.has_matched, traits=before.traits)
        running = [each for each in rule.candidates if each.is_running]
        if running or (rule.candidates and not before.has_matched):
            traits = (text for each in rule.candidates for text in (each.name, *each.traits))
            remembered = _few(traits) if rule.lane.is_exclusive else before.traits
            return replace(record, has_matched=True, traits=remembered)
        if not (before.has_matched and rule.lane.is_exclusive):
            return record
        likely = _few(_alike(before.traits, unnamed()))
        # Tenants that are only stopped are no news, unless others seem to have taken over.
        return replace(record, is_lost=bool(likely) or not rule.candidates, likely=likely)


def matches_by_name(
    lanes: Iterable[Lane], globs: Callable[[Lane], Iterable[str]], candidates: Iterable[Candidate]
) -> Iterator[Matches]:
    by_name = {each.name: each for each in candidates}
    for lane in lanes:
        for glob in globs(lane):
            names = fnmatch.filter(by_name, glob) if is_glob(glob) else by_name.keys() & {glob}
            yield Matches(glob, lane, [by_name[name] for name in names])


def _alike(traits: Sequence[str], candidates: Iterable[Candidate]) -> Iterator[str]:
    for each in (each for each in candidates if each.is_running):
        has_like_name = any(SequenceMatcher(None, each.name, t).ratio() >= _ALIKE for t in traits)
        if has_like_name or not {*traits}.isdisjoint(map(_plain, each.traits)):
            yield each.name


def _id_of(text: str) -> str:
    return digest_of(text.encode(errors="replace"))[:12]


def _few(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_plain, texts)))[:MOST_REMEMBERED]


def _plain(text: str) -> str:
    return printable(text)[:LONGEST_TEXT]
