"""Every profile against the machine, on or off, so that a bad night profile is refused at noon."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from hosttune.config.profiles import Profile
from hosttune.control import Inquiry, Verdict
from hosttune.errors import Problem
from hosttune.kind import Kind


def with_profiles(kind: Kind, inquiry: Inquiry, now: Verdict) -> Verdict:
    """`now` is the kind's verdict on the config that is in force."""
    profiles = [profile for profile in inquiry.config.profiles if kind.name in profile.lane_kinds]
    if not profiles:
        return now
    plain = kind.judge(_under(inquiry, [])) or Verdict()
    refusals, absent = [*plain.refusals], [*now.absent, *plain.absent]
    for profile in profiles:
        under = _under(inquiry, [profile])
        verdict, review = kind.judge(under) or Verdict(), kind.review(under) or Verdict()
        refusals += _blamed(verdict.refusals, [profile], plain.refusals)
        absent += verdict.absent
        # A review finds what a pass would, and the pass itself reports it of the values in force.
        absent += (problem for problem in review.absent if _is_waiting(problem, profile, inquiry))
    # Any clash is between two keys, so pairs find them all. They are many, so this is done once.
    if not refusals and not inquiry.is_applied:
        for pair in filter(_may_meet, combinations(profiles, 2)):
            refusals += _blamed((kind.judge(_under(inquiry, pair)) or Verdict()).refusals, pair, ())
    # Only switches by hand bring about another clash, and that must not stop the whole pass.
    clashes = [] if refusals else [*now.refusals]
    return Verdict(refusals, [*dict.fromkeys([*absent, *clashes])])


def _under(inquiry: Inquiry, profiles: Sequence[Profile]) -> Inquiry:
    config = inquiry.config._replace(lanes=inquiry.config.plain_lanes or inquiry.config.lanes)
    for profile in profiles:
        config = profile._replace(sections={}).over(config)
    settings = {lane.name: lane.settings for lane in config.lanes}
    lanes = [lane._replace(settings=settings[lane.name]) for lane in inquiry.lanes]
    return inquiry._replace(config=config, lanes=lanes)


def _blamed(
    problems: Sequence[Problem], profiles: Sequence[Profile], known: Sequence[Problem]
) -> Iterator[Problem]:
    """A lane's own key can be wrong only beside a profile's, and the message must say so."""
    names = " and ".join(profile.name for profile in profiles)
    for problem in (problem for problem in problems if problem not in known):
        if len(profiles) == 1 and _is_in(problem, profiles[0]):
            yield problem
        else:
            noun = "profiles" if profiles[1:] else "profile"
            yield problem._replace(what=f"with {noun} {names} on, {problem.what}")


def _is_in(problem: Problem, profile: Profile) -> bool:
    return any(problem.place in patch.places.values() for patch in profile.lanes.values())


def _is_waiting(problem: Problem, profile: Profile, inquiry: Inquiry) -> bool:
    in_force = any(problem.place in lane.places.values() for lane in inquiry.config.lanes)
    return _is_in(problem, profile) and not in_force


def _may_meet(pair: Sequence[Profile]) -> bool:
    first, second = (profile.when for profile in pair)
    return not first or not second or bool(first.minutes & second.minutes)
