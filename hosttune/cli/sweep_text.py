"""Sweeps as text and as Markdown."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from hosttune.advice.sweep import analysis
from hosttune.advice.sweep.analysis import CLOCK, SPEED, Point
from hosttune.advice.sweep.model import CPU, Step, Sweep
from hosttune.cli.figures import MISSING, Rows, clock, columns, degrees, figure, watts
from hosttune.errors import printable
from hosttune.machine.ports import MAX_CLOCK, POWER_LIMIT
from hosttune.quantities import format_power

_READ_BACK: dict[str, Callable[[int], str]] = {POWER_LIMIT: format_power, MAX_CLOCK: lambda _: "-"}

Named = Sequence[tuple[str, Sweep]]


def result_lines(sweep: Sweep) -> Iterator[str]:
    curve = analysis.points(sweep)
    cells = [
        _cells(sweep, step, point) | {f"against {curve[0].setting}": _against(sweep, point, curve)}
        for step, point in zip(sweep.steps, curve, strict=True)
    ]
    yield _title(sweep)
    yield ""
    rows = [[*cells[0]], *([*row.values()] for row in cells)]
    yield from columns(rows, left=(0, len(rows[0]) - 1))
    yield ""
    yield from _warning_lines(sweep)
    yield from _knee_lines(sweep)
    if target := analysis.target_at_knee(sweep):
        yield f"or, at the top of the file:  {target}"


def run_line(sweep: Sweep) -> str:
    """The newest run, for the log, where it outlives even a SIGKILL."""
    step = sweep.steps[-1]
    alone = replace(sweep, steps=[replace(step, runs=step.runs[-1:])])
    cells = _cells(alone, alone.steps[0], analysis.points(alone)[0])
    readings = ", ".join(f"{name} {cell}" for name, cell in cells.items() if name != "step")
    return f"step {step.setting}, run {len(step.runs)}: {readings}"


def comparison_lines(sweeps: Named, as_markdown: bool) -> Iterator[str]:
    letters = [chr(ord("A") + number) for number in range(len(sweeps))]
    legend = [
        [f"{letter}: {path}: {_title(sweep)}", _machine(sweep), *_knee_lines(sweep)]
        + [*_warning_lines(sweep)]
        + ([f"unfinished: {sweep.stopped}"] if sweep.stopped else [])
        for letter, (path, sweep) in zip(letters, sweeps, strict=True)
    ]
    ranks: dict[str, int] = {}
    for step in (step for _, sweep in sweeps for step in sweep.steps):
        ranks[step.setting] = max(step.limit, ranks.get(step.setting, 0))
    settings = sorted(ranks, key=lambda setting: (setting == "none", ranks[setting]))
    rows, left = [["step"], *([setting] for setting in settings)], [0]
    for letter, (_, sweep) in zip(letters, sweeps, strict=True):
        by_setting = _compared_cells(sweep)
        names = [*next(iter(by_setting.values()), {})]
        rows[0] += (f"{letter} {name}" for name in names)
        left.append(len(rows[0]) - 1)
        for row in rows[1:]:
            row += (by_setting.get(row[0], {}).get(name, "") for name in names)
    yield from _markdown(rows, left) if as_markdown else columns(rows, left)
    yield ""
    for first, *rest in legend:
        yield f"- {_escaped(first)}" if as_markdown else first
        yield from (f"  - {_escaped(line)}" if as_markdown else f"   {line}" for line in rest)


def _cells(sweep: Sweep, step: Step, point: Point) -> dict[str, str]:
    is_cpu = sweep.kind == CPU
    cells = {
        "step": step.setting,
        "read back": _READ_BACK.get(sweep.key, clock)(step.limit),
        "time": figure(step.mean("seconds"), "{:.2f} s"),
        "clock": clock(point.clock_khz),
    }
    if sweep.metric:
        cells |= {"throughput": _number(point.speed), "per joule": _number(point.per_joule)}
    if any(len(other.runs) > 1 for other in sweep.steps):
        cells |= {"runs": str(len(step.runs)), "spread": figure(point.spread, "±{:.1%}")}
    cells["package"] = watts(step.mean("package_watts"))
    cells["energy"] = figure(step.mean("package_joules"), "{:.0f} J")
    if not is_cpu or any(other.mean("gpu_watts") for other in sweep.steps):
        cells["GPU"] = watts(step.mean("gpu_watts"))
    return cells | {"hottest": degrees(point.celsius)}


def _compared_cells(sweep: Sweep) -> dict[str, dict[str, str]]:
    curve, rows = analysis.points(sweep), {}
    speed = {CLOCK: ["clock"], SPEED: ["time"]}.get(analysis.basis(sweep))
    shown = [*(speed or ["throughput", "per joule"]), "spread"]
    for step, point in zip(sweep.steps, curve, strict=True):
        cells = _cells(sweep, step, point)
        rows[step.setting] = {name: cells[name] for name in shown if name in cells} | {
            "power": watts(point.watts),
            "hottest": cells["hottest"],
            "against its lowest": _against(sweep, point, curve),
        }
    return rows


def _against(sweep: Sweep, point: Point, curve: Sequence[Point]) -> str:
    return "" if point is curve[0] else analysis.describe(sweep, point, curve[0]) or MISSING


def _warning_lines(sweep: Sweep) -> Iterator[str]:
    return (warning for step in sweep.steps for warning in analysis.warnings(sweep, step))


def _knee_lines(sweep: Sweep) -> Iterator[str]:
    knee = analysis.knee(sweep)
    if not knee:
        yield f"no knee: {analysis.why_no_knee(sweep)}"
        return
    yield f"knee: {knee.setting}; {knee.reason}"
    yield f"with `hosttune edit`, under {knee.section}:  {knee.line or 'no max_frequency'}"


def _title(sweep: Sweep) -> str:
    target = f"lane {sweep.target}" if sweep.kind == CPU else f"gpu {sweep.target}"
    return f"{target} under {shlex.join(sweep.command) or 'stress-ng'}"


def _machine(sweep: Sweep) -> str:
    facts = [sweep.machine.get(name) for name in ("host", "processor", "kernel")]
    cards = sweep.machine.get("gpus") if sweep.kind != CPU else None
    facts += cards if isinstance(cards, list) else []
    return ", ".join(dict.fromkeys(str(fact) for fact in (*facts, sweep.started) if fact))


def _number(value: float | None) -> str:
    return figure(value, "{:.0f}" if value and value >= 1000 else "{:.4g}")


def _markdown(rows: Rows, left: Sequence[int]) -> Iterator[str]:
    head, *body = ([*map(_escaped, row)] for row in rows)
    rule = ["---" if number in left else "---:" for number in range(len(head))]
    yield from (f"| {' | '.join(row)} |" for row in (head, rule, *body))


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", printable(text))
