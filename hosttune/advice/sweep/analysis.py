"""Each step against the lowest, and the knee of speed against power."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from hosttune.advice.sweep.model import CPU, NO_CAP, Run, Step, Sweep
from hosttune.config.model import MAX_CLOCK
from hosttune.config.values import DEFAULT, HIGHEST_CELSIUS, LOWEST_CELSIUS, MIN
from hosttune.quantities import HIGHEST_KHZ
from hosttune.settings.cpufreq.binding import ran_past

CLOCK, SPEED, THROUGHPUT = "clock", "speed", "throughput"

LEAST_BEND = 0.05  # as a share of the curve's whole rise
LEAST_GAIN = 0.02
WORTH = 1 / 3  # the gain in speed, for each gain in power, that makes a step worth taking


@dataclass(frozen=True)
class Point:
    """A step's means, for the device that was swept."""

    setting: str
    speed: float | None
    spread: float | None  # the standard deviation of the speed, as a share of it
    clock_khz: float | None
    watts: float | None
    celsius: float | None
    per_joule: float | None  # how much of the metric one joule buys


@dataclass(frozen=True)
class Gain:
    speed: float | None
    power: float | None
    celsius: float | None


@dataclass(frozen=True)
class Knee:
    setting: str
    reason: str
    section: str  # where in the config
    line: str | None  # None: the section should have no cap


def basis(sweep: Sweep) -> str:
    """What speed means in this sweep."""
    return THROUGHPUT if sweep.metric else SPEED if sweep.command else CLOCK


def points(sweep: Sweep) -> list[Point]:
    return [_point(sweep, step) for step in sweep.steps]


def gain(point: Point, base: Point) -> Gain:
    def ratio(value: float | None, other: float | None) -> float | None:
        return value / other - 1 if value is not None and other else None

    warmer = None if point.celsius is None or base.celsius is None else point.celsius - base.celsius
    return Gain(ratio(point.speed, base.speed), ratio(point.watts, base.watts), warmer)


def describe(sweep: Sweep, point: Point, base: Point) -> str:
    """Such as `+12% clock for +49% power, +20 °C`."""
    gained = gain(point, base)
    shares = [
        f"{round(100 * share):+d}% {name}"
        for share, name in ((gained.speed, basis(sweep)), (gained.power, "power"))
        if share is not None
    ]
    warmer = "" if gained.celsius is None else f"{round(gained.celsius):+d} °C"
    return ", ".join(filter(None, [" for ".join(shares), warmer]))


def is_limited_by_heat(sweep: Sweep, step: Step) -> bool:
    edge = sweep.machine.get("slows_from_celsius")
    return isinstance(edge, int) and any((run.celsius or 0) >= edge > 0 for run in step.runs)


def warnings(sweep: Sweep, step: Step) -> Iterator[str]:
    """Why a step's figures do not show what its setting does."""
    if is_limited_by_heat(sweep, step):
        hottest = max(run.celsius or 0 for run in step.runs)
        yield (
            f"step {step.setting} counts as limited by heat: the CPU reached {hottest:.0f} °C, "
            "and Zen lowers its clock to stay at 89 to 95 °C, by model"
        )
    is_capped = sweep.kind == CPU and step.setting != NO_CAP and 0 < step.limit <= HIGHEST_KHZ
    if is_capped and (excess := ran_past(step.limit, step.mean("clock_khz"))):
        yield (
            f"step {step.setting} {excess}: the cap does not bind, as on processors that run all "
            "cores at one clock"
        )


def why_no_knee(sweep: Sweep) -> str | None:
    curve = points(sweep)
    if len(curve) < 2:
        return "it takes two finished steps"
    if not all(point.watts for point in curve):
        return "power is missing"
    return None if all(point.speed for point in curve) else f"{basis(sweep)} is missing"


def knee(sweep: Sweep) -> Knee | None:
    """Where the curve bends most, or lower if the step up to there is not worth its power."""
    if why_no_knee(sweep):
        return None
    curve = points(sweep)
    index = _bend(curve)
    while index and not _is_worth_it(curve[index], curve[index - 1]):
        index -= 1
    best = curve[index]
    if above := curve[index + 1 : index + 2]:
        reason = f"going on to {above[0].setting} gives {describe(sweep, above[0], best)}"
    else:
        last = describe(sweep, best, curve[index - 1])
        reason = f"the curve has not bent by the highest step, which still gives {last}"
    line = None if best.setting == NO_CAP else f"{sweep.key}: {best.setting}"
    section = "lanes" if sweep.kind == CPU else "gpus"
    return Knee(best.setting, reason, f"{section}.{sweep.target}", line)


def target_at_knee(sweep: Sweep) -> str | None:
    """A `keep_below` that holds the knee's temperature, and lets a lighter load run faster."""
    curve, best = points(sweep), knee(sweep)
    point = next((point for point in curve if best and point.setting == best.setting), None)
    if not (point and point.celsius) or point.setting == NO_CAP:
        return None
    celsius = min(max(math.ceil(point.celsius), LOWEST_CELSIUS), HIGHEST_CELSIUS)
    lowest = MIN if point is curve[0] or curve[0].setting == DEFAULT else curve[0].setting
    if sweep.key == MAX_CLOCK and lowest == MIN:  # that word would name the power limit
        return None
    name, entry = ("cpu", "lane") if sweep.kind == CPU else ("gpu", "gpus")
    slowing = f"[{{{entry}: {sweep.target}, down_to: {lowest}}}]"
    return f"keep_below: {{{name}_temperature: {celsius} C, by_slowing: {slowing}}}"


def _bend(curve: Sequence[Point]) -> int:
    """The point farthest above the line from the lowest step to the fastest, else the fastest."""
    gains = [gain(point, curve[0]) for point in curve]
    speeds, powers = [g.speed or 0.0 for g in gains], [g.power or 0.0 for g in gains]
    top = speeds.index(max(speeds))
    if not top or powers[top] <= 0:
        return top
    heights = [speeds[n] / speeds[top] - powers[n] / powers[top] for n in range(top)]
    return heights.index(max(heights)) if max(heights) >= LEAST_BEND else top


def _is_worth_it(point: Point, below: Point) -> bool:
    gained = gain(point, below)
    speed, power = gained.speed or 0.0, gained.power or 0.0
    noise = max(point.spread or 0.0, below.spread or 0.0)
    # However fine the steps, a gain is real if it is large beside the power that it took.
    least = min(LEAST_GAIN, power) if power > 0 else LEAST_GAIN
    return speed >= max(least, noise, WORTH * power)


def _point(sweep: Sweep, step: Step) -> Point:
    is_cpu = sweep.kind == CPU
    speeds = [speed for run in step.runs if (speed := _speed(sweep, run)) is not None]
    speed = fmean(speeds) if speeds else None
    watts = step.mean("package_watts" if is_cpu else "gpu_watts")
    return Point(
        setting=step.setting,
        speed=speed,
        spread=stdev(speeds) / speed if speed and len(speeds) > 1 else None,
        clock_khz=step.mean("clock_khz" if is_cpu else "gpu_clock_khz"),
        watts=watts,
        celsius=step.mean("celsius" if is_cpu else "gpu_celsius"),
        per_joule=speed / watts if sweep.metric and speed is not None and watts else None,
    )


def _speed(sweep: Sweep, run: Run) -> float | None:
    return {THROUGHPUT: run.metric, SPEED: 1 / run.seconds, CLOCK: run.clock_khz}[basis(sweep)]
