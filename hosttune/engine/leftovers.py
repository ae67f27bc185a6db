"""What a pass was to release and still owns. An emergency exit must not end in silence on those."""

from collections.abc import Iterator, Sequence

from hosttune.change import Outcome, Remark, Result
from hosttune.engine.survey import Survey
from hosttune.errors import listed
from hosttune.kinds import load_all


def leftovers(
    survey: Survey, released: frozenset[str], outcomes: Sequence[Outcome] = ()
) -> Iterator[Remark]:
    context = survey.context
    reported = {o.change.key for o in outcomes if o.result in (Result.FAILED, Result.DEFERRED)}
    for kind in load_all(released & survey.kinds & survey.named_kinds):
        entries = {
            key: entry
            for key, entry in context.ledger.of_kind(kind.name)
            if key not in reported and not entry.gone_since
        }
        yield from kind.leftovers(context, entries)
        unreached = {key.target: None for key, e in entries.items() if e.wanted or e.pending}
        if unreached and kind.name in survey.unread_kinds:
            yield Remark(kind.name, f"{kind.name} that are not released: {listed(unreached, 100)}")
