"""Finds and reads the files that `--workflows` names."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

from hosttune.advice.jobs import actions, gitlab
from hosttune.advice.jobs.rules import Rule
from hosttune.config.document import Node, parse_document
from hosttune.errors import Place, Refused

LARGEST_FILE = 4 << 20

_FOLDERS = (".github/workflows", ".forgejo/workflows", ".gitea/workflows")
_FIX = "name the top of a repository, a folder of workflows, or one such file"
_CONTENT = re.compile(rb"^[ \t]*[^#\s-]", re.MULTILINE)
# A GitLab file can declare its inputs in a YAML document of their own.
_INPUTS = re.compile(rb"spec:.*?\n---", re.DOTALL)


def read_rules(named: str) -> list[Rule]:
    path = Path(named)
    rules: list[Rule] = []
    pipeline: list[Node] = []
    try:
        top = path if path.is_dir() else path.parent
        waiting, seen = _files(path), set()
        for file in waiting:
            if file.resolve() in seen:
                continue
            seen.add(file.resolve())
            root = _document(file)
            if actions.is_workflow(root):
                rules += actions.workflow_rules(root, file)
            elif gitlab.is_pipeline(root):
                pipeline.insert(0, root)  # A file overrides those that it includes.
                waiting += reversed([*gitlab.local_includes(root, top)])
    except OSError as error:
        raise Refused(f"cannot read {error.filename}: {error.strerror}", _FIX) from None
    rules += gitlab.pipeline_rules(pipeline)
    if not rules:
        raise Refused(f"{named} defines no job for GitHub, Forgejo or GitLab", _FIX)
    return rules


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    usual = [*path.glob(".gitlab-ci.y*ml")]
    usual += [file for folder in _FOLDERS for file in _yaml_in(path / folder)]
    return usual or [*_yaml_in(path / "workflows")] or [*_yaml_in(path)]


def _yaml_in(folder: Path) -> Iterator[Path]:
    return (file for file in sorted(folder.glob("*.y*ml")) if file.is_file())


def _document(path: Path) -> Node:
    with path.open("rb") as file:
        data = file.read(LARGEST_FILE + 1)
    if len(data) > LARGEST_FILE:
        raise Refused(f"{path} is over {LARGEST_FILE >> 20} MiB, too large for a workflow", _FIX)
    data = data.removeprefix(BOM_UTF8)
    if not (first := _CONTENT.search(data)):
        return Node(Place(str(path)), None)  # It is all commented out.
    if inputs := _INPUTS.match(data, first.start()):
        data = b"\n" * data.count(b"\n", 0, inputs.end()) + data[inputs.end() :]
    # The problems that leave a tree, such as GitLab's `!reference`, are the forge's to judge.
    return parse_document(data, str(path))[0]
