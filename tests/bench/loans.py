"""`lend`: work and waiting in a model, and the daemon's speed and cost on a generated tree."""

from statistics import fmean

from tests import sharing
from tests.bench import loan_cost
from tests.bench.figures import Figures
from tests.sharing import FIXED, LENDING, NO_LANES, TRAFFIC

SECONDS, SEEDS = 7200, range(5)
WAYS = (LENDING, FIXED, NO_LANES)


def in_the_model(figures):
    for name, traffic in TRAFFIC.items():
        runs = {way: [sharing.run(way, traffic, SECONDS, seed) for seed in SEEDS] for way in WAYS}
        cores = {way: fmean(build for build, _ in own) for way, own in runs.items()}
        work = ", ".join(f"{way} {cores[way]:.2f}" for way in WAYS)
        if not traffic.burst_rate:
            owned = sharing.BORROWER + len(sharing.OFFER.portions)
            what = "model: the borrower's work / owning the lendable cores"
            figures.add_floor(what, cores[LENDING] / owned, 0.9, f"cores: {work}")
            continue
        p99 = {
            way: sharing.p99([w for _, waits in own for w in waits]) for way, own in runs.items()
        }
        waits = ", ".join(f"{way} {1000 * p99[way]:.1f} ms" for way in WAYS)
        what = f"model: the lender's p99 wait / a fixed split, with {name}"
        figures.add(what, p99[LENDING] / p99[FIXED], 1.2, f"{waits}; the build's cores: {work}")


if __name__ == "__main__":
    results = Figures()
    in_the_model(results)
    loan_cost.measure(results)
    results.exit()
