"""Which lanes and cards are working: at this moment for a target, and of late for `busy`."""

from collections.abc import Collection, Iterable, Mapping

from hosttune.config.model import ANY_CARD, CPU_POWER, POWER_LIMIT
from hosttune.cpuset import CpuSet
from hosttune.daemon.meters import Look
from hosttune.daemon.slowable import Slowable
from hosttune.machine.instruments import GpuUsage
from hosttune.machine.ports import Files
from hosttune.machine.sensors import Clocks
from hosttune.policy.dials import Work

LEAST_CORES, LEAST_PERCENT = 0.5, 10  # below these, a lane or a card is idle
BUSY_SECONDS, REST_SECONDS = 4, 60
_CLOCKS_READ = 8  # of a lane's busiest policies


def work_of(slowable: Slowable, look: Look, files: Files) -> Work | None:
    """None while it is idle."""
    return _of_cards(slowable, look) if slowable.cards else _of_lane(slowable, look, files)


def _of_lane(slowable: Slowable, look: Look, files: Files) -> Work | None:
    if (load := _load(slowable.cpus, look)) < LEAST_CORES:
        return None
    ranked = sorted(slowable.policies, key=lambda p: (round(_load(p.cpus, look), 1), p.peak))
    least = _load(ranked[-1].cpus, look) / 2
    busiest = [policy for policy in ranked[-_CLOCKS_READ:] if _load(policy.cpus, look) >= least]
    watts = look.readings[CPU_POWER].value if CPU_POWER in look.readings else 0.0
    reached = max(Clocks(files, busiest).read().values(), default=0)
    return Work(load, reached, watts * load / sum(look.busy.values()))


def _of_cards(slowable: Slowable, look: Look) -> Work | None:
    if not (cards := [c for c in look.cards if c.label in slowable.cards and is_working(c)]):
        return None
    watts = [card.watts or 0.0 for card in cards]
    by_power = slowable.entries[0].key == POWER_LIMIT
    reached = max(watts if by_power else [card.mhz or 0.0 for card in cards]) * 1000
    return Work(len(cards), reached, sum(watts))


def _load(cpus: Iterable[int], look: Look) -> float:
    return sum(look.busy.get(cpu, 0.0) for cpu in cpus)


def is_working(card: GpuUsage) -> bool:
    """Intel's cards give no percentage, and no clock while they rest."""
    return bool(card.mhz) if card.percent is None else card.percent >= LEAST_PERCENT


class Busy:
    """The names for which `when: {busy: ...}` holds."""

    def __init__(self, names: Collection[str]) -> None:
        self._rested = dict.fromkeys(names, 0.0)  # seconds, for each that is busy
        self._worked: dict[str, float] = {}  # seconds, less half those of rest in between

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(sorted(self._rested))

    def see(self, watched: Collection[str], lanes: Mapping[str, CpuSet], look: Look) -> None:
        worked, rested = {}, {}
        for name in watched:
            if name == ANY_CARD:
                works = any(map(is_working, look.cards))
                # A card that does not answer may well be serving.
                is_resting = not works and not any(card.error for card in look.cards)
            else:
                works = _load(lanes.get(name, ()), look) >= LEAST_CORES
                is_resting = not works
            gained = look.seconds if works else -look.seconds / 2
            worked[name] = min(max(0.0, self._worked.get(name, 0.0) + gained), BUSY_SECONDS)
            if name in self._rested or worked[name] >= BUSY_SECONDS:
                rested[name] = self._rested.get(name, 0.0) + look.seconds if is_resting else 0.0
        self._worked = worked
        self._rested = {name: rest for name, rest in rested.items() if rest < REST_SECONDS}
