"""How much of an offer is on loan: from the last loan and one look, to the next loan.

It lends one portion at a time, and takes all back at once. It keeps room for the lender's recent
peak, and each recall makes it remember peaks for longer.
"""

import math
from dataclasses import dataclass

from hosttune.layout.model import Offer

SHORT_SECONDS = 2.0  # for which the borrower must have waited, before each portion
UNNEEDED_SECONDS = 10.0
SHORTEST_MEMORY, LONGEST_MEMORY = 30.0, 1800.0  # seconds
_MEMORY_HALF_LIFE_SECONDS = 3600
_IDLE_USE = 0.25  # of a core: housekeeping, and the ticks in which the kernel counts
_WAITS = 0.1  # the share of the time from which the lender is held up


@dataclass(frozen=True)
class Seen:
    seconds: float  # since the last look
    use: float = 0.0  # the lender's, in busy threads
    waiting: float = 0.0  # the share of the time in which the lender had no CPU
    is_short: bool = False  # the borrower waits for a CPU
    is_needed: bool = False  # the borrower does more than its own CPUs could


@dataclass(frozen=True)
class Loan:
    portions: int = 0
    recalls: int = 0
    age: float = 0.0  # the seconds of all looks so far
    peaks: tuple[tuple[int, float], ...] = ()  # cores in use, most first, each until some age
    memory: float = 0.0
    short_seconds: float = 0.0
    unneeded_seconds: float = 0.0


def advance(loan: Loan, offer: Offer, seen: Seen) -> Loan:
    # Waiting with little use means threads that are tied to some cores, so any may be needed.
    in_use = offer.cores if seen.waiting >= _WAITS else cores_in_use(seen.use)
    is_recalled = bool(loan.portions) and not _fits(offer, loan.portions, in_use)

    memory = max(SHORTEST_MEMORY, loan.memory * 0.5 ** (seen.seconds / _MEMORY_HALF_LIFE_SECONDS))
    memory = min(2 * memory, LONGEST_MEMORY) if is_recalled else memory
    age = loan.age + seen.seconds
    higher = (peak for peak in loan.peaks if peak[0] > in_use and peak[1] > age)
    peaks = (*higher, (in_use, age + memory))

    portions = loan.portions
    short = loan.short_seconds + seen.seconds if seen.is_short else 0.0
    unneeded = 0.0 if seen.is_short or seen.is_needed else loan.unneeded_seconds + seen.seconds
    if is_recalled or unneeded >= UNNEEDED_SECONDS:
        portions, short = 0, 0.0
    elif short >= SHORT_SECONDS and _fits(offer, portions + 1, peaks[0][0]):
        portions, short = portions + 1, 0.0
    return Loan(portions, loan.recalls + is_recalled, age, peaks, memory, short, unneeded)


def cores_in_use(use: float) -> int:
    return math.ceil(use - _IDLE_USE)


def _fits(offer: Offer, portions: int, in_use: int) -> bool:
    kept = offer.cores - offer.cores_of(portions)
    return portions <= len(offer.portions) and in_use + offer.spare <= kept
