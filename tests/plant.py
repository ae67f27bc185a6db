"""A CPU and its cooler in simulated time, and three ways to hold its temperature.

It is fitted to two points of the reference workstation under all-core load: lifting a cap of
4.5 GHz gave 5.08 GHz, 49% more power and 20 °C more. The rest of it is invented.
"""

import math
import random
from dataclasses import dataclass
from itertools import pairwise

from hosttune.policy.controller import Limit, Sample, State, advance
from hosttune.policy.dials import Dial, Work

PEAK, ALL_CORE, FLOOR = 5_756_452, 5_080_000, 3_000_000  # kHz
CORES = 24
TARGET, ROOM = 65, 28
CELSIUS_A_WATT = 20 / 66
DIE_SECONDS, DIE_SHARE = 1, 0.55
NOISE_CELSIUS = 0.4
HOUR = 3600


def watts(khz, load=1.0):
    """Of the package. The steep part is the voltage, which rises with the clock."""
    ratio = khz / 4_500_000
    return 30 + load * (40 * ratio + 64 * ratio**5.5)


@dataclass(frozen=True)
class Plant:
    slow_lag: float = 60  # seconds
    gain: float = 1.0
    is_bursty: bool = False
    warming: float = 0.0  # of the room, in degrees an hour
    driver_step: int = 35_000
    seed: int = 0

    def reached(self, cap):
        return min(cap, ALL_CORE) // self.driver_step * self.driver_step

    def loads(self, seconds):
        """1 or 0 for each second. The first job is long enough to be slowed on any plant."""
        dice, loads = random.Random(self.seed), [1] * 900
        while self.is_bursty and len(loads) < seconds:
            loads += [0] * dice.randint(10, 600) + [1] * dice.randint(20, 400)
        return (loads + [1] * seconds)[:seconds]


class Cooler:
    """Two lags: the die follows the power at once, and the cooler slowly."""

    def __init__(self, plant, start_watts):
        self.plant, self.seconds = plant, 0.0
        self.fast = self.slow = start_watts
        self.dice = random.Random(plant.seed + 1000)

    def run(self, power, seconds=1.0):
        self.seconds += seconds
        self.fast += (power - self.fast) * (1 - math.exp(-seconds / DIE_SECONDS))
        self.slow += (power - self.slow) * (1 - math.exp(-seconds / self.plant.slow_lag))

    @property
    def celsius(self):
        room = ROOM + self.plant.warming * min(1, self.seconds / HOUR)
        power = DIE_SHARE * self.fast + (1 - DIE_SHARE) * self.slow
        return room + self.plant.gain * CELSIUS_A_WATT * power

    def reading(self):
        return round((self.celsius + self.dice.gauss(0, NOISE_CELSIUS)) * 8) / 8


# Each of these is asked every `period` seconds for its cap.


class KeepBelow:
    period = 2

    def __init__(self):
        self.dial = Dial("ci", FLOOR, PEAK, grain=25_000, exponent=3, slack=0.035)
        self.limit, self.state = Limit(TARGET, [self.dial], has_other_sources=True), State()

    def cap(self, reading, load, clock):
        work = {"ci": Work(CORES * load, clock)} if load else {}
        self.state = advance(self.state, self.limit, Sample(reading, work, self.period))
        return self.dial.chosen(self.state.caps) or PEAK


class OnOff:
    """A heat profile: the floor above the target, for a minute and until 8 °C below it."""

    period, hot_for = 2, None

    def cap(self, reading, load, clock):
        if self.hot_for is None:
            self.hot_for = 0 if reading > TARGET else None
        else:
            self.hot_for += self.period
            self.hot_for = None if self.hot_for >= 60 and reading < TARGET - 8 else self.hot_for
        return PEAK if self.hot_for is None else FLOOR


class Stepper:
    """100 MHz down above the target, and 100 MHz up from 5 °C below it."""

    period, khz = 3, PEAK

    def cap(self, reading, load, clock):
        step = -100_000 if reading > TARGET else 100_000 if reading < TARGET - 5 else 0
        self.khz = min(PEAK, max(FLOOR, self.khz + step))
        return self.khz


@dataclass(frozen=True)
class Constant:
    khz: int
    period = HOUR

    def cap(self, reading, load, clock):
        return self.khz


@dataclass(frozen=True)
class Run:
    """Second by second. The figures leave out the first half hour, in which it settles."""

    loads: list
    caps: list
    clocks: list
    celsius: list
    settled = HOUR // 2

    @property
    def swing(self):
        return max(self.celsius[self.settled :]) - min(self.celsius[self.settled :])

    @property
    def reversals_an_hour(self):
        caps = self.caps[self.settled :]
        rises = [after > before for before, after in pairwise(caps) if after != before]
        return sum(one != other for one, other in pairwise(rises)) * HOUR / len(caps)

    @property
    def overshoot(self):
        return max(0, max(self.celsius[self.settled :]) - TARGET)

    @property
    def first_overshoot(self):
        """Of the very first job, which starts with no cap."""
        return max(0, max(self.celsius[: self.settled]) - TARGET)

    @property
    def work(self):
        pairs = zip(self.loads[self.settled :], self.clocks[self.settled :], strict=True)
        return sum(load * clock for load, clock in pairs)


def simulate(plant, controller, seconds=3 * HOUR // 2):
    cooler, run = Cooler(plant, watts(FLOOR, 0)), Run(plant.loads(seconds), [], [], [])
    cap = controller.cap(cooler.reading(), 0, 0)
    for second, load in enumerate(run.loads, 1):
        clock = plant.reached(cap)
        cooler.run(watts(clock, load))
        run.caps.append(cap)
        run.clocks.append(clock)
        run.celsius.append(cooler.celsius)
        if second % controller.period == 0:
            recent = run.loads[second - controller.period : second]
            cap = controller.cap(cooler.reading(), sum(recent) / len(recent), clock)
    return run


def best_constant(plant):
    """The run of the highest cap that never passes the target, as hindsight finds it."""
    low, high = FLOOR // plant.driver_step, ALL_CORE // plant.driver_step
    while low < high:
        middle = (low + high + 1) // 2
        is_held = not simulate(plant, Constant(middle * plant.driver_step)).overshoot
        low, high = (middle, high) if is_held else (low, middle - 1)
    return simulate(plant, Constant(low * plant.driver_step))
