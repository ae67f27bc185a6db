"""The saved format. What is worked out from the runs is written for readers, and never read."""

import dataclasses
import json
import os
from typing import Any

from hosttune.advice.sweep import analysis
from hosttune.advice.sweep.model import CPU, GPU, Run, Step, Sweep
from hosttune.config.model import CAP
from hosttune.errors import Incomplete, Refused
from hosttune.machine.live.files import replace_file
from hosttune.machine.ports import POWER_LIMIT
from hosttune.records import expect, parse_document

VERSION = 1
LARGEST_BYTES = 32 << 20

_READINGS = (1e-9, 1e15)  # wide enough for any reading, and safe to divide by


def document(sweep: Sweep) -> dict[str, Any]:
    curve, knee = analysis.points(sweep), analysis.knee(sweep)
    steps = [
        {
            "setting": step.setting,
            "limit": step.limit,
            "runs": [vars(run) for run in step.runs],
            "mean": {name: value for name, value in vars(point).items() if name != "setting"},
            "gain": vars(analysis.gain(point, curve[0])),
            "limited_by_heat": analysis.is_limited_by_heat(sweep, step),
            "warnings": [*analysis.warnings(sweep, step)],
        }
        for step, point in zip(sweep.steps, curve, strict=True)
    ]
    return {
        "version": VERSION,
        **vars(sweep),
        "steps": steps,
        "basis": analysis.basis(sweep),
        "knee": vars(knee) if knee else None,
    }


def require_writable(path: str) -> None:
    real = os.path.realpath(path)
    if os.path.exists(real) and not os.path.isfile(real):
        raise Refused(f"{path} is not a regular file", "name a file")
    folder = os.path.dirname(real)
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK | os.X_OK):
        raise Refused(f"{path} cannot be written", "name a file in a folder that you can write to")


def write(path: str, data: bytes) -> None:
    try:
        replace_file(os.path.realpath(path), data)
    except OSError as error:
        raise Incomplete(f"{path} cannot be written: {error.strerror}") from None


def save(path: str, sweep: Sweep) -> None:
    write(path, json.dumps(document(sweep), indent=2).encode() + b"\n")


def load(path: str) -> Sweep:
    fix = "name a file that `hosttune sweep` saved with -o; a later format needs a newer hosttune"
    try:
        with open(path, "rb") as file:
            return _sweep(parse_document(file.read(LARGEST_BYTES + 1), VERSION, LARGEST_BYTES))
    except OSError as error:
        raise Refused(f"{path} cannot be read: {error.strerror}", fix) from None
    except ValueError as error:
        raise Refused(f"{path} is not a saved sweep: {error}", fix) from None


def _sweep(fields: dict[str, Any]) -> Sweep:
    def text(name: str) -> str:
        return expect(fields.get(name), str, name)

    if fields.get("kind") not in (CPU, GPU):
        raise ValueError("kind must be cpu or gpu")
    steps = [*map(_step, expect(fields.get("steps"), list, "steps"))]
    return Sweep(
        kind=text("kind"),
        target=text("target"),
        command=[expect(w, str, "a word") for w in expect(fields.get("command"), list, "command")],
        metric=None if fields.get("metric") is None else text("metric"),
        started=text("started"),
        config_hash=text("config_hash"),
        machine=expect(fields.get("machine"), dict, "machine"),
        key=text("key") if "key" in fields else CAP if fields["kind"] == CPU else POWER_LIMIT,
        steps=steps,
        stopped=None if fields.get("stopped") is None else text("stopped"),
    )


def _step(data: object) -> Step:
    fields = expect(data, dict, "a step")
    runs = [*map(_run, expect(fields.get("runs"), list, "runs"))]
    if not runs:
        raise ValueError("a step has no runs")
    setting = expect(fields.get("setting"), str, "setting")
    return Step(setting, expect(fields.get("limit"), int, "limit"), runs)


def _run(data: object) -> Run:
    fields = expect(data, dict, "a run")
    low, high = _READINGS
    names = [field.name for field in dataclasses.fields(Run)]
    for name in names:
        value = fields.get(name)
        may_lack = name != "seconds" and value in (None, 0)
        if not may_lack and not (type(value) in (int, float) and low <= (value or 0) <= high):
            raise ValueError(f"{name} must be a number above zero")
    return Run(**{name: fields.get(name) for name in names})  # type: ignore[arg-type]
