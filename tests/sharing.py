"""A model of requests beside a build, which drives the real decision function.

Production has 4 cores and CI has 12, each with one thread. The build can always use more. A request
takes a core that production has alone, or else half of one that it shares with the build.
"""

import random
from dataclasses import dataclass

from hosttune.cpuset import CpuSet
from hosttune.daemon.lending import QUICK_SECONDS
from hosttune.daemon.loan_watch import WAITING_SECONDS
from hosttune.errors import Place
from hosttune.layout.model import Offer, Portion
from hosttune.policy.lending import Loan, Seen, advance

LENDER, BORROWER = 4, 12
OFFER = Offer("prod", "ci", LENDER, 1, tuple(Portion(CpuSet([n]), 1) for n in (3, 2, 1)), Place(""))
FIXED, LENDING, NO_LANES = "a fixed split", "lend", "no lanes"
STEP, WORK = 0.002, 0.02  # seconds: of the model, and of CPU time in a mean request
RECALL_STEPS = 5  # from the decision until the borrower has left


@dataclass(frozen=True)
class Traffic:
    calm_rate: float = 0.0  # requests a second
    burst_rate: float = 0.0
    burst_seconds: float = 0.0
    gap_seconds: float = 1e9  # the mean between two bursts

    def requests(self, seconds, seed):
        """When each arrives, and the CPU time that it needs."""
        dice, times = random.Random(seed), []

        def poisson(rate, start, end):
            while rate and (start := start + dice.expovariate(rate)) < end:
                yield start

        times += poisson(self.calm_rate, 0, seconds)
        for start in poisson(1 / self.gap_seconds, 0, seconds):
            times += poisson(self.burst_rate, start, start + self.burst_seconds)
        return [(time, dice.uniform(WORK / 2, 1.5 * WORK)) for time in sorted(times)]


TRAFFIC = {
    "idle": Traffic(),
    "bursts of 2 s every minute": Traffic(0.2, 150, 2, 60),
    "bursts of 5 s every ten minutes": Traffic(0.2, 150, 5, 600),
    "spikes of 0.1 s every minute": Traffic(0.2, 300, 0.1, 60),
    "spikes of 0.1 s every ten minutes": Traffic(0.2, 300, 0.1, 600),
}


def run(way, traffic, seconds, seed):
    """The build's mean cores, and each request's wait for a CPU."""
    coming, active, waits = traffic.requests(seconds, seed)[::-1], [], []
    loan, build, waited, looks = Loan(), 0.0, 0.0, 0
    shared = last_shared = LENDER * (way == NO_LANES)
    while (start := looks * QUICK_SECONDS) < seconds:
        used, looks = 0.0, looks + 1
        is_busy = active or (coming and coming[-1][0] < start + QUICK_SECONDS)
        for step in range(round(QUICK_SECONDS / STEP) if is_busy else 0):
            while coming and coming[-1][0] < start + (step + 1) * STEP:
                active.append([coming.pop()[1], 0.0])
            if active:
                cores = max(shared, last_shared) if step < RECALL_STEPS else shared
                alone = min(len(active), LENDER - cores)
                halves = min(len(active) - alone, cores + BORROWER * (way == NO_LANES))
                speed = (alone + halves / 2) / len(active)
                used, build = used + STEP * speed * len(active), build - STEP * halves / 2
                waited += STEP * (speed < 1)
                active = [[left - STEP * speed, wait + STEP * (1 - speed)] for left, wait in active]
                waits += (wait for left, wait in active if left <= 0)
                active = [request for request in active if request[0] > 0]
        build, last_shared = build + QUICK_SECONDS * (BORROWER + shared), shared
        if way == LENDING:
            is_read = looks % round(WAITING_SECONDS / QUICK_SECONDS) == 0
            waiting, waited = (waited / WAITING_SECONDS, 0.0) if is_read else (0.0, waited)
            loan = advance(loan, OFFER, Seen(QUICK_SECONDS, used / QUICK_SECONDS, waiting, True))
            shared = loan.portions
    return build / seconds, waits


def p99(values):
    return sorted(values)[int(0.99 * len(values))]
