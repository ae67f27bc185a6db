"""The lanes' keys against the machine, so that even a bad night profile is refused at noon."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from hosttune.config.model import Profile, Wants
from hosttune.context import Context
from hosttune.errors import Place, Problem, plural
from hosttune.kinds import KINDS, LANE_KINDS
from hosttune.policy.steps import Inputs, wanted
from hosttune.settings.base import Verdict
from hosttune.settings.table import settings_of


def judge(context: Context, kind: str) -> Verdict:
    return Verdict.of(setting(context).judge() for setting in settings_of(kind))


def judge_lanes(placed: Context, inputs: Inputs) -> Iterator[tuple[str, Verdict, list[str]]]:
    """Each kind with its verdict, and the lanes that its refusals are about."""
    config, trial = inputs.config, inputs.trial
    now = _under(placed, Inputs(config, inputs.profiles_on, trial=trial))
    named = LANE_KINDS & config.kinds.union(trial.patch.kinds if trial else ())
    for kind in (kind for kind in KINDS if kind in named):
        verdict = judge(now, kind)
        if not trial and (profiles := [p for p in config.profiles if kind in p.patch.lane_kinds]):
            in_force = _places(lane.settings for lane in now.layout.lanes)
            verdict = _with_profiles(placed, inputs, kind, profiles, verdict, in_force)
        places = {problem.place for problem in verdict.refusals}
        yield kind, verdict, [ln.name for ln in now.layout.lanes if places & _places([ln.settings])]


def _with_profiles(
    placed: Context,
    inputs: Inputs,
    kind: str,
    profiles: Sequence[Profile],
    now: Verdict,
    in_force: set[Place],
) -> Verdict:
    def judged(on: Sequence[Profile]) -> Verdict:
        config = replace(inputs.config, profiles=tuple(on))
        return judge(_under(placed, Inputs(config, [profile.name for profile in on])), kind)

    plain = judged([])
    refusals, absent = [*plain.refusals], [*now.absent, *plain.absent]
    for profile in profiles:
        # Without its condition, a heat profile's values count even where they lower nothing.
        verdict = judged([replace(profile, when=None)])
        refusals += _blamed(verdict.refusals, [profile], plain.refusals)
        # The pass itself reports what it foresees of the values in force.
        waiting = _places(profile.patch.lanes.values()) - in_force
        absent += [*verdict.absent, *(each for each in verdict.foreseen if each.place in waiting)]
    # Any clash is between two keys, so pairs find them all. They are many, so this is done once.
    if not refusals and not placed.is_applied:
        for pair in filter(_may_meet, combinations(profiles, 2)):
            refusals += _blamed(judged(pair).refusals, pair, ())
    # Only switches by hand bring about another clash, and that must not stop the whole pass.
    clashes = [] if refusals else now.refusals
    return Verdict(refusals, [*dict.fromkeys([*absent, *clashes])], now.foreseen)


def _under(placed: Context, inputs: Inputs) -> Context:
    return replace(placed, layout=wanted(placed.layout, inputs), readings={})


def _blamed(
    problems: Sequence[Problem], profiles: Sequence[Profile], known: Sequence[Problem]
) -> Iterator[Problem]:
    """A lane's own key can be wrong only beside a profile's, and the message must say so."""
    names = f"{plural('profile', len(profiles))} {' and '.join(p.name for p in profiles)}"
    for problem in (problem for problem in problems if problem not in known):
        if len(profiles) == 1 and problem.place in _places(profiles[0].patch.lanes.values()):
            yield problem
        else:
            yield replace(problem, what=f"with {names} on, {problem.what}")


def _places(each: Iterable[Wants]) -> set[Place]:
    return {want.place for wants in each for want in wants.values()}


def _may_meet(pair: Sequence[Profile]) -> bool:
    first, second = (profile.when for profile in pair)
    return not first or not second or bool(first.minutes & second.minutes)
