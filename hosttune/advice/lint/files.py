"""The files below some paths, less what git ignores."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pathspec import GitIgnoreSpec, PathSpec, RegexPattern

from hosttune.advice.lint.limits import LeftOut, require_small
from hosttune.errors import Problem, Refused

_VERSION_CONTROL = {".git", ".hg", ".svn"}
# pathspec lets a rule match a path by one of its parents, so `!*/` would bring back every file.
# No name holds a NUL, so these endings on each rule and path make it match the last name only.
_FILE, _FOLDER, _EITHER = "\0f", "\0d", "\0?"
# pathspec lets a negated bracket match a slash, and git does not.
_NEGATED_BRACKET = re.compile(r"(?<!\\)(?=\[\^[^/])")
# Git knows these classes, and pathspec does not.
_CLASSES = {
    "[:alnum:]": "a-zA-Z0-9",
    "[:alpha:]": "a-zA-Z",
    "[:blank:]": " \t",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:space:]": " \t\n\r",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9a-fA-F",
}


@dataclass(frozen=True)
class _IgnoreFile:
    path: str
    folder: Path  # where its rules start
    rules: PathSpec[RegexPattern]

    def verdicts(self, folder: Path, is_folder: dict[str, bool]) -> dict[str, bool]:
        """Whether each name is ignored. A name that no rule matches is left out."""
        start = folder.relative_to(self.folder)
        verdicts = {}
        for name in is_folder:
            ending = _FOLDER if is_folder[name] else _FILE
            if (ignored := self.rules.check_file(f"{start}/{name}{ending}").include) is not None:
                verdicts[name] = ignored
        return verdicts


def list_files(paths: Sequence[str], left_out: LeftOut) -> list[str]:
    """The files to lint. One that the user names is listed even if git ignores it."""
    if missing := [path for path in paths if not (os.path.isfile(path) or os.path.isdir(path))]:
        raise Refused(
            Problem(f"{path} is not a file or a folder", "check the path") for path in missing
        )
    files: dict[str, str] = {}
    for path in paths:
        for file in _walk(path, left_out) if os.path.isdir(path) else [path]:
            files.setdefault(os.path.abspath(file), file.removeprefix("./"))
    return list(files.values())


def _walk(top: str, left_out: LeftOut) -> Iterator[str]:
    real_top = Path(top).resolve()
    waiting = [(top, real_top, _ignore_files_above(real_top, left_out))]
    while waiting:
        folder, real, ignore_files = waiting.pop()
        entries = left_out.attempt(folder, partial(_entries, folder)) or {}
        ignore_files = _ignore_files_in(real, ignore_files, left_out)
        # A link is not followed: its target is in the tree already, or is not part of it.
        is_folder = {name: entry.is_dir(follow_symlinks=False) for name, entry in entries.items()}
        ignored = _ignored(real, is_folder, ignore_files, left_out)
        for name in sorted(entries.keys() - ignored - _VERSION_CONTROL):
            if is_folder[name]:
                waiting.append((entries[name].path, real / name, ignore_files))
            elif entries[name].is_file(follow_symlinks=False):
                yield entries[name].path


def _entries(folder: str) -> dict[str, os.DirEntry[str]]:
    return {entry.name: entry for entry in os.scandir(folder)}


def _ignored(
    folder: Path, is_folder: dict[str, bool], ignore_files: list[_IgnoreFile], left_out: LeftOut
) -> set[str]:
    """A later ignore file outranks an earlier one. One that exceeds a limit ignores nothing."""
    verdicts: dict[str, bool] = {}
    for file in ignore_files:
        verdicts |= left_out.attempt(file.path, partial(file.verdicts, folder, is_folder)) or {}
    return {name for name, ignored in verdicts.items() if ignored}


def _ignore_files_above(top: Path, left_out: LeftOut) -> list[_IgnoreFile]:
    """If they ignore `top` itself, none is used, since the user asked for that folder by name."""
    root = next((folder for folder in top.parents if os.path.exists(folder / ".git")), None)
    files: list[_IgnoreFile] = []
    for folder in reversed(top.parents):
        if root and folder.is_relative_to(root):
            files = _ignore_files_in(folder, files, left_out)
    return [] if _ignored(top.parent, {top.name: True}, files, left_out) else files


def _ignore_files_in(
    folder: Path, above: list[_IgnoreFile], left_out: LeftOut
) -> list[_IgnoreFile]:
    """Those that hold in a folder. A repository inside another starts afresh."""
    files = [] if os.path.exists(folder / ".git") else [*above]
    for file in filter(os.path.isfile, (folder / ".git/info/exclude", folder / ".gitignore")):
        path = os.path.relpath(file)
        if rules := left_out.attempt(path, partial(_read_rules, file)):
            files.append(_IgnoreFile(path, folder, rules))
    return files


def _read_rules(file: Path) -> PathSpec[RegexPattern]:
    require_small(file.stat().st_size)
    patterns = []
    for line in file.read_text("utf-8-sig", "surrogateescape").split("\n"):
        with suppress(ValueError, re.error):  # Git lets a malformed rule match nothing.
            (rule,) = GitIgnoreSpec.from_lines([_for_pathspec(line)]).patterns
            if rule.regex:
                regex = re.compile(_NEGATED_BRACKET.sub("(?!/)", rule.regex.pattern))
                patterns.append(RegexPattern(regex, rule.include))
    return PathSpec(patterns)


def _for_pathspec(line: str) -> str:
    rule = line.rstrip(" ")
    if rule.endswith("\\"):  # A backslash protects one space.
        rule = line[: len(rule) + 1]
    for name, members in _CLASSES.items():
        rule = rule.replace(name, members)
    glob = rule.removesuffix("/")
    if glob.endswith("/**"):  # With an ending, the stars would stand for one name only.
        glob += "/*"
    return glob + (_FOLDER if rule.endswith("/") else _EITHER)
