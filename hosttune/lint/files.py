"""The files below some paths, less what git ignores."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from hosttune.errors import Problem, Refused
from hosttune.lint import limits
from hosttune.lint.gitignore import Rule, is_ignored, rules_in
from hosttune.lint.limits import Budget, OverLimit, Skip

_VERSION_CONTROL = {".git", ".hg", ".svn"}


def unreadable(path: str, error: OSError) -> Problem:
    return Problem(
        f"cannot read {path}: {error.strerror}", "make it readable, or add it to .gitignore"
    )


def list_files(paths: Iterable[str], problems: list[Problem], skipped: list[Skip]) -> list[str]:
    """The files to lint. One that the user names is listed even if git ignores it.

    A folder that cannot be read is added to `problems`.
    """
    paths = list(paths)
    if missing := [path for path in paths if not (os.path.isfile(path) or os.path.isdir(path))]:
        raise Refused(
            Problem(f"{path} is not a file or a folder", "check the path") for path in missing
        )
    files: dict[str, str] = {}
    ignores = _Ignores(skipped)
    for path in paths:
        for file in _walk(path, ignores, problems) if os.path.isdir(path) else [path]:
            files.setdefault(os.path.abspath(file), file.removeprefix("./"))
    return list(files.values())


class _Ignores:
    """Applies ignore files. One that exceeds a limit ignores nothing, so no finding is hidden."""

    def __init__(self, skipped: list[Skip]) -> None:
        self._skipped = skipped
        self._budget = Budget(limits.IGNORING_SECONDS)

    def rules_in(self, folder: str, name: str) -> list[Rule]:
        self._budget.earn(limits.SECONDS_PER_FILE)
        try:
            return self._budget.run(lambda: rules_in(folder, name))
        except (OverLimit, OSError) as error:
            reason = error.reason if isinstance(error, OverLimit) else error.strerror
            path = os.path.relpath(folder + name)
            self._skipped.append(Skip(path, f"{reason}, so what it names is linted too"))
            return []

    def rules_above(self, top: Path) -> list[Rule]:
        """The rules of the folders above `top`, up to the repository's root.

        If they ignore `top` itself, none is used, since the user asked for that folder by name.
        """
        folders = []
        for parent in top.parents:
            folders.append(os.path.join(parent, ""))
            if os.path.exists(parent / ".git"):
                rules = self.rules_in(folders[-1], ".git/info/exclude")
                for folder in reversed(folders):
                    rules += self.rules_in(folder, ".gitignore")
                return rules if self.ignored(folders[0], {top.name: True}, rules) == set() else []
        return []

    def ignored(self, folder: str, names: Mapping[str, bool], rules: list[Rule]) -> set[str] | None:
        """The names that the rules ignore, or None if the rules take too long.

        `names` maps each name to whether it is a folder.
        """
        self._budget.earn(limits.SECONDS_PER_NAME * len(names))
        try:
            return self._budget.run(
                lambda: {n for n in names if is_ignored(folder + n, rules, is_folder=names[n])}
            )
        except OverLimit:
            reason = "the ignore rules take too long there, so what they name is linted too"
            self._skipped.append(Skip(os.path.relpath(folder + ".gitignore"), reason))
            return None


def _walk(top: str, ignores: _Ignores, problems: list[Problem]) -> Iterator[str]:
    absolute_top = os.path.realpath(top)
    folders = [(top, os.path.join(absolute_top, ""), ignores.rules_above(Path(absolute_top)))]
    while folders:
        folder, absolute, rules = folders.pop()
        try:
            entries = {entry.name: entry for entry in os.scandir(folder)}
        except OSError as error:
            problems.append(unreadable(folder, error))
            continue
        if ".git" in entries:
            rules = ignores.rules_in(absolute, ".git/info/exclude")
        if ".gitignore" in entries:
            rules = rules + ignores.rules_in(absolute, ".gitignore")
        # A link is not followed: its target is in the tree already, or is not part of it.
        is_folder = {name: entry.is_dir(follow_symlinks=False) for name, entry in entries.items()}
        ignored = ignores.ignored(absolute, is_folder, rules) if rules else set()
        if ignored is None:
            ignored, rules = set(), []
        for name in sorted(entries.keys() - ignored - _VERSION_CONTROL):
            if is_folder[name]:
                folders.append((entries[name].path, f"{absolute}{name}/", rules))
            elif entries[name].is_file(follow_symlinks=False):
                yield entries[name].path
