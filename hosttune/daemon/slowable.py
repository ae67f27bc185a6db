"""Each entry of `by_slowing` on this machine: its CPUs or its cards, and the range of its cap."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from hosttune.config.model import CAP, POWER_LIMIT, Slowing
from hosttune.context import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.layout.model import Lane, Layout
from hosttune.ledger import Key
from hosttune.policy.dials import Dial
from hosttune.policy.steps import Inputs, wanted
from hosttune.settings.gpus.cards import Cards
from hosttune.settings.gpus.max_clock import STEP as CLOCK_STEP
from hosttune.settings.gpus.power_limit import HIGHEST_MILLIWATTS
from hosttune.settings.table import setting_of
from hosttune.targets.judging import clock_groups, unfit_lanes
from hosttune.topology import Card, Policy, Topology

_LANE_GRAIN_KHZ, _CARD_GRAIN_MILLIWATTS = 25_000, 1000


@dataclass(frozen=True)
class Slowable:
    entries: tuple[Slowing, ...]  # several where lanes share a clock, and so must share a cap
    dial: Dial
    cpus: CpuSet = EMPTY
    policies: tuple[Policy, ...] = ()
    cards: frozenset[str] = frozenset()  # by label


def slowable_lanes(context: Context, inputs: Inputs) -> Iterator[Slowable]:
    layout, topology = context.layout, context.topology
    own, unfit = _unslowed(inputs), unfit_lanes(inputs.config, layout, topology)
    left = {
        entry: lane.cpus
        for entry in inputs.config.slowing
        if (lane := layout.lane(entry.lane)) and lane.cpus and entry.name not in unfit
    }
    while left:
        cpus = _clocked_with(next(iter(left.values())), topology, [*left.values()])
        entries = tuple(entry for entry, its in left.items() if its & cpus)
        left = {entry: its for entry, its in left.items() if entry not in entries}
        policies = tuple(policy for policy in topology.policies if policy.cpus & cpus)
        cap = own.require_lane(entries[0].lane).value(CAP)
        dial = _lane_dial(entries, policies, cap)
        paused_at = _paused_at(context, entries[0], (policy.name for policy in policies))
        yield Slowable(entries, replace(dial, paused_at=paused_at), cpus, policies)


def _clocked_with(cpus: CpuSet, topology: Topology, lanes: Sequence[CpuSet]) -> CpuSet:
    groups = [*lanes, *(group for group, _ in clock_groups(topology))] if lanes[1:] else []
    while (wider := cpus | CpuSet.union(group for group in groups if group & cpus)) != cpus:
        cpus = wider
    return cpus


def _lane_dial(entries: Sequence[Slowing], policies: Sequence[Policy], cap: int | None) -> Dial:
    asked = (entry.down_to.value for entry in entries if isinstance(entry.down_to.value, int))
    lowest = max([*asked, *(policy.floor for policy in policies)])
    # The kernel rounds a cap down to a step, and from the top step the hardware boosts on.
    table = sorted({step for policy in policies for step in policy.steps})[:-1]
    steps = tuple(step for step in table if step >= lowest)
    return Dial(
        name=entries[0].name,
        lowest=min(steps, default=lowest),
        highest=cap or max(policy.ceiling for policy in policies),
        grain=_LANE_GRAIN_KHZ,
        exponent=3,
        slack=0.035,
        steps=steps,
    )


def slowable_cards(context: Context, inputs: Inputs) -> Iterator[Slowable]:
    """The context's pass has read the cards, so this asks no driver again."""
    keys = (card for patch in inputs.config.patches for card in patch.cards)
    named = context.shared(Cards.of).named_by(keys)
    own = _unslowed(replace(inputs, cards=named)).cards
    for entry in inputs.config.slowing:
        setting = setting_of(entry.key)
        floors = {
            c: setting.for_card(entry.down_to, c).value for c in entry.patch(None).by_card(named)
        }
        if not (cards := [card for card, floor in floors.items() if floor]):
            continue
        wants = (own.get(card.label, {}).get(entry.key) for card in cards)
        caps = (
            (want and want.value) or _top(entry, c) for want, c in zip(wants, cards, strict=True)
        )
        lowest, highest = max(floors[card] for card in cards), max(caps)
        if entry.key == POWER_LIMIT:
            dial = Dial(entry.name, lowest, highest, _CARD_GRAIN_MILLIWATTS, exponent=1, slack=0.08)
        else:
            dial = Dial(entry.name, lowest, highest, CLOCK_STEP, exponent=2, slack=0.035)
        dial = replace(dial, paused_at=_paused_at(context, entry, (c.identity for c in cards)))
        yield Slowable((entry,), dial, cards=frozenset(card.label for card in cards))


def _paused_at(context: Context, entry: Slowing, targets: Iterable[str]) -> int:
    """What hosttune had set when a pause began. 0 without one, or where it had set nothing."""
    found = (context.before_pause.get(Key(entry.kind, entry.key, each)) for each in targets)
    return max((int(each.wanted) for each in found if each and each.wanted.isdecimal()), default=0)


def _top(entry: Slowing, card: Card) -> int:
    if entry.key != POWER_LIMIT:
        return card.highest_clock or card.clock
    return max(card.default_limit, card.power_limit) or card.max_limit or HIGHEST_MILLIWATTS


def _unslowed(inputs: Inputs) -> Layout:
    """What would be wanted with no target and no pause."""
    bare = Layout(inputs.config.digest, tuple(Lane(lane.name) for lane in inputs.config.lanes))
    return wanted(bare, Inputs(inputs.config, inputs.profiles_on, inputs.cards))
