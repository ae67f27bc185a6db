"""The limits in a GitLab pipeline, which can be spread over several files."""

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hosttune.advice.jobs.rules import Limit, Rule, parallel_of
from hosttune.config.document import Node
from hosttune.errors import BadValue, Place
from hosttune.quantities import parse_duration

PROJECT_DEFAULT = 3600

_SPELLING = "timeout: {}m"
_NOT_JOBS = ("default", "include", "stages", "variables", "workflow", "spec", "image", "cache")
_JOB_KEYS = {"script", "run", "extends", "timeout", "trigger", "stage"}


def is_pipeline(root: Node) -> bool:
    is_frame = bool(root.fields.keys() & {"include", "stages"})
    return is_frame or any(job.fields.keys() & _JOB_KEYS for job in root.fields.values())


def local_includes(root: Node, top: Path) -> Iterator[Path]:
    """`top` is the top of the repository."""
    include = root.fields.get("include")
    for entry in (include.items or [include]) if include else ():
        if text := entry.fields.get("local", entry).text:
            # GitLab's `**.yml` reaches into subfolders.
            pattern = re.sub(r"\*\*(?!/)", "**/*", text.lstrip("/"))
            found = glob.glob(pattern, root_dir=top, recursive=True)
            yield from (top / path for path in sorted(found) if (top / path).is_file())


def pipeline_rules(roots: Sequence[Node]) -> Iterator[Rule]:
    """A key in a later file replaces the same job's key in an earlier one."""
    jobs: dict[str, dict[str, Node]] = {}
    places: dict[str, Place] = {}
    for root in roots:
        for name, job in root.fields.items():
            if job.fields:
                jobs.setdefault(name, {}).update(job.fields)
                places[name] = root.keys[name]
    # GitLab accepts `default: timeout`, and its manual says that it is not applied. So it is
    # trusted no more than the project's default.
    shared = jobs.get("default", {}).get("timeout")
    default = _seconds(shared) if shared else PROJECT_DEFAULT
    for name in jobs:
        if name.startswith(".") or name in _NOT_JOBS:
            continue
        limit = Limit(default, "default", places[name], _SPELLING)
        if timeout := _inherited_timeout(name, jobs):
            limit = Limit(_seconds(timeout), "workflow", timeout.place, _SPELLING)
        yield from (Rule(pattern, limit) for pattern in [(name,), *parallel_of((name,))])


def _inherited_timeout(name: str, jobs: dict[str, dict[str, Node]]) -> Node | None:
    """The job's own, or else that of the last template in `extends` that has one."""
    waiting, seen = [name], set()
    while waiting:
        if (name := waiting.pop()) in seen or name not in jobs:
            continue
        seen.add(name)
        if timeout := jobs[name].get("timeout"):
            return timeout if timeout.value else None
        if parents := jobs[name].get("extends"):
            waiting += [parent.text or "" for parent in parents.items or [parents]]
    return None


def _seconds(timeout: Node) -> int | None:
    text = (timeout.text or "").lower()
    text = re.sub(r"\band\b|,", " ", text).replace("hrs", "h").replace("one ", "1 ")
    try:
        return parse_duration(f"{text}s" if text.isdigit() else text)
    except BadValue:
        return None
