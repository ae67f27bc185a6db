"""How well `keep_below` holds a model, and what it costs: `python -m tests.bench.targets`."""

import tempfile
from itertools import product
from pathlib import Path

from tests.bench import target_cost
from tests.bench.figures import Figures
from tests.fast.heated import PROD, Heated
from tests.plant import KeepBelow, OnOff, Plant, Stepper, best_constant, simulate

CONTROLLERS = {"keep_below": KeepBelow, "on and off": OnOff, "100 MHz every 3 s": Stepper}
LAGS, GAINS, WARMINGS, SEEDS = (20, 60, 150, 300), (0.7, 1.0, 1.25, 1.5), (0, 4), range(3)
BUDGET = """
keep_below:
  power: %d W
  by_slowing: [{lane: ci, down_to: 3 GHz}, {gpus: 0, down_to: min}]
"""


def plants(is_bursty):
    for lag, gain, warming, seed in product(LAGS, GAINS, WARMINGS, SEEDS):
        yield Plant(lag, gain, is_bursty, warming, seed=seed)


def temperature(figures):
    steady, bursty = [*plants(False)], [*plants(True)]
    best = {plant: best_constant(plant).work for plant in steady + bursty}
    worst = {}
    for name, controller in CONTROLLERS.items():
        runs = {plant: simulate(plant, controller()) for plant in best}
        worst[name] = {
            "swing": max(runs[plant].swing for plant in steady),
            "reversals": max(runs[plant].reversals_an_hour for plant in steady),
            "overshoot": max(runs[plant].overshoot for plant in bursty),
            "first": max(run.first_overshoot for run in runs.values()),
            "work": min(run.work / best[plant] for plant, run in runs.items()),
        }

    def peers(measure):
        return "; ".join(f"{name}: {worst[name][measure]:.3g}" for name in [*CONTROLLERS][1:])

    own = worst["keep_below"]
    print(f"       the worst of {len(best)} plants")
    figures.add("°C of swing under steady load", own["swing"], 3, peers("swing"))
    figures.add("reversals an hour under steady load", own["reversals"], 10, peers("reversals"))
    figures.add("°C of overshoot after a rest", own["overshoot"], 5, peers("overshoot"))
    figures.add_floor("work against the best constant cap", own["work"], 0.95, peers("work"))
    print(f"       °C of overshoot in the very first job: {own['first']:.3g} {peers('first')}")


def power(figures, folder):
    """The whole daemon on a recording. Production's card is not named, and starts last."""
    longest, changed = 0, set()
    for watts, seed, phase in product((1100, 1150, 1250, 1300), SEEDS, (0, 1)):
        host = Heated(folder, BUDGET % watts, Plant(seed=seed)).start_daemon()
        before = unnamed(host)
        host.load, host.cards[0].demand = 1, 580
        host.wait(10 + phase)
        host.cards[1].demand = 560
        seen = host.wait(60, lambda host=host: (host.power(), unnamed(host)))
        over = [second for second, (power, _) in enumerate(seen, 1) if power <= watts]
        longest = max(longest, min(over, default=len(seen)))
        changed |= {name for _, caps in seen for name in caps if caps[name] != before[name]}
    figures.add("seconds from over the budget to back under it", longest, 10)
    figures.add("caps that are not named, changed", len(changed), 0)


def unnamed(host):
    return {"card": host.limits()[1], **{cpu: host.cap(cpu) for cpu in PROD}}


if __name__ == "__main__":
    results = Figures()
    temperature(results)
    with tempfile.TemporaryDirectory() as scratch:
        power(results, Path(scratch))
    target_cost.measure(results)
    results.exit()
