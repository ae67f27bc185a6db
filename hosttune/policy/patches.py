"""Lays some keys over the wanted values: the file's own, a profile's or a sweep's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from hosttune.config.model import GpuKey, Patch, Want, Wants
from hosttune.layout.model import Layout
from hosttune.settings.table import setting_of
from hosttune.topology import Card

Merge = Callable[[Wants, Wants], Wants]


def patched(
    layout: Layout, patch: Patch, cards: Mapping[GpuKey, Sequence[Card]], merge: Merge
) -> Layout:
    lanes = (
        replace(lane, settings=merge(lane.settings, patch.lanes[lane.name]))
        if lane.name in patch.lanes
        else lane
        for lane in layout.lanes
    )
    by_card = dict(layout.cards)
    for card, wants in patch.by_card(cards).items():
        own = {key: setting_of(key).for_card(want, card) for key, want in wants.items()}
        by_card[card.label] = merge(by_card.get(card.label, {}), own)
    return replace(layout, lanes=tuple(lanes), cards=by_card)


def overridden(before: Wants, wants: Wants) -> Wants:
    return {**before, **wants}


def lowered(before: Wants, wants: Wants) -> Wants:
    cooler = {key: _cooler(key, before.get(key), want) for key, want in wants.items()}
    return {**before, **{key: want for key, want in cooler.items() if want}}


def _cooler(key: str, before: Want | None, want: Want) -> Want | None:
    old = before.value if before else None
    if setting_of(key).is_lower(want.value, old) or (want.is_unknown and old is None):
        return replace(want, only_heat=old is None or bool(before and before.only_heat))
    return before
