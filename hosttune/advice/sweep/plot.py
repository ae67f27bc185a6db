"""Speed against power, drawn by matplotlib, which is an extra."""

import io
import os
from collections.abc import Sequence
from importlib.util import find_spec

from hosttune.advice.sweep import analysis, saved
from hosttune.advice.sweep.model import CPU, Sweep
from hosttune.errors import Refused, printable

FORMATS = ("png", "svg", "pdf")


def require_plottable(path: str) -> None:
    if _format(path) not in FORMATS:
        raise Refused(f"{path} names no picture format", "end it in .png, .svg or .pdf")
    if not find_spec("matplotlib"):
        fix = (
            "install it for hosttune's Python (the extra hosttune[plot] of a checkout, or "
            "python3-matplotlib beside the Debian package); or save with -o, and use "
            "`sweep compare --plot` elsewhere"
        )
        raise Refused("--plot needs matplotlib", fix)
    saved.require_writable(path)


def curve(sweep: Sweep) -> list[tuple[str, float, float]]:
    """Each step that can be drawn: its setting, its watts, and its speed in % of the lowest's."""
    known = [(p.setting, p.watts, p.speed) for p in analysis.points(sweep) if p.watts and p.speed]
    return [(setting, watts, 100 * speed / known[0][2]) for setting, watts, speed in known]


def draw(path: str, sweeps: Sequence[tuple[str, Sweep]]) -> None:
    import matplotlib  # noqa: PLC0415
    from matplotlib.figure import Figure  # noqa: PLC0415

    # Names stay text: a `$` starts no formula, and an SVG can be searched.
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}):
        figure = Figure(figsize=(7, 4.5), layout="constrained")
        axes, lines, names = figure.subplots(), [], []
        for name, sweep in sweeps:
            steps, knee = curve(sweep), analysis.knee(sweep)
            lines += axes.plot([step[1] for step in steps], [step[2] for step in steps], "o-")
            names.append(printable(name))
            for setting, watts, speed in steps:
                label = printable(setting) + (" (knee)" if knee and knee.setting == setting else "")
                axes.annotate(label, (watts, speed), xytext=(6, -12), textcoords="offset points")
        bases = " or ".join(sorted({analysis.basis(sweep) for _, sweep in sweeps}))
        axes.set_xlabel(f"{'package' if sweeps[0][1].kind == CPU else 'GPU'} power (W)")
        axes.set_ylabel(f"{bases} (% of the lowest step)")
        axes.margins(0.15)
        axes.grid(alpha=0.3)
        axes.legend(lines, names, loc="upper left")
        picture = io.BytesIO()
        figure.savefig(picture, format=_format(path), dpi=150)
    saved.write(path, picture.getvalue())


def _format(path: str) -> str:
    return os.path.splitext(path)[1][1:].lower()
