"""No write may put a tenant in the wrong place. Each kind says which changes must wait."""

from collections.abc import Sequence

from hosttune.change import Change, Outcome, Phase, Result
from hosttune.control import Reasons
from hosttune.engine.survey import Survey
from hosttune.kinds import load_all


def forbidden(survey: Survey, changes: Sequence[Change]) -> Reasons:
    """Those that would do harm whatever else the pass does."""
    reasons = {change.key: change.blocked for change in changes if change.blocked}
    for kind in load_all({change.key.kind for change in changes}):
        reasons = {**kind.forbids(survey, changes), **reasons}
    return reasons


def too_early(
    survey: Survey, phase: Phase, changes: Sequence[Change], outcomes: Sequence[Outcome]
) -> Reasons:
    """Changes that depend on one that was not made. Even a kind that `--only` skips is asked."""
    return {
        key: reason
        for kind in load_all(survey.named_kinds)
        for key, reason in kind.defers(survey, phase, changes, outcomes).items()
    }


def deferred(changes: Sequence[Change], reasons: Reasons) -> list[Outcome]:
    return [Outcome(c, Result.DEFERRED, detail=reasons[c.key]) for c in changes if c.key in reasons]
