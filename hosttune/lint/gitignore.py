"""Git's ignore rules, for a walk that does not enter an ignored folder.

pathspec is asked about one name at a time. Given a whole path, it also matches by the parents,
so that `!*/` would bring back every file, and each `**` multiplies the time that it takes.
"""

import codecs
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from hosttune.lint import globs, limits
from hosttune.lint.globs import Matcher
from hosttune.lint.limits import OverLimit


class Rule(NamedTuple):
    depth: int  # the number of path components in the folder that holds the ignore file
    ignores: bool
    folders_only: bool
    name: Matcher
    # The globs for the folders above the name, where None stands for `**`. The whole field is None
    # for a rule that applies at any depth.
    parents: list[Matcher | None] | None


def rules_in(folder: str, name: str) -> list[Rule]:
    """The rules in one ignore file. `folder` must be absolute, and end with a slash."""
    path = folder + name
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return []
    with open(path, "rb") as file:
        content = file.read(limits.LARGEST_IGNORE_FILE + 1)
    if len(content) > limits.LARGEST_IGNORE_FILE:
        raise OverLimit(f"it is larger than {limits.LARGEST_IGNORE_FILE // limits.MIB} MiB")
    rules = []
    for line in content.removeprefix(codecs.BOM_UTF8).decode("latin-1").split("\n"):
        if line and not line.startswith("#"):
            with suppress(globs.Malformed):
                rules.append(_rule(_trimmed(line), folder.count("/")))
    return rules


def _trimmed(line: str) -> str:
    """Git trims only spaces, and not one that a backslash protects."""
    line = line.removesuffix("\r").partition("\0")[0]
    trimmed = line.rstrip(" ")
    backslashes = len(trimmed) - len(trimmed.rstrip("\\"))
    return line[: len(trimmed) + backslashes % 2]


def _rule(line: str, depth: int) -> Rule:
    pattern = line.removeprefix("!").removesuffix("/")
    *folders, name = globs.split(pattern.removeprefix("/"))
    if globs.is_any_depth(name):
        folders, name = [*folders, name], ["*"]
    parents = [None if globs.is_any_depth(glob) else globs.matcher(glob) for glob in folders]
    return Rule(
        depth,
        ignores=not line.startswith("!"),
        folders_only=line.endswith("/"),
        name=globs.matcher(name),
        parents=parents if "/" in pattern else None,
    )


def is_ignored(absolute: str, rules: Sequence[Rule], *, is_folder: bool) -> bool:
    *folders, name = os.fsencode(absolute).decode("latin-1").split("/")
    for rule in reversed(rules):
        if (
            (is_folder or not rule.folders_only)
            and rule.name(name)
            and (rule.parents is None or _leads_through(rule.parents, folders[rule.depth :]))
        ):
            return rule.ignores
    return False


def _leads_through(parents: Sequence[Matcher | None], folders: Sequence[str]) -> bool:
    reached = {0}  # Each number is a count of leading folders that the globs so far can match.
    for matches in parents:
        if matches is None:
            reached = set(range(min(reached), len(folders) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(folders) and matches(folders[at])}
        if not reached:
            return False
    return len(folders) in reached
