"""Variables, and which of their assignments can be in force at a given spot."""

import sys
from bisect import bisect_right, insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hosttune.lint.text import Text

DECLARED = -1
# This prefix keeps a template's variables apart from shell variables of the same name.
JINJA = "jinja:"


@dataclass(slots=True)
class Block:
    """Code that runs from top to bottom: a script, or one branch or loop of it."""

    end: int = sys.maxsize


class Assignment(NamedTuple):
    """One value of a variable. It replaces the earlier values until the end of its block.

    With no block, it only adds one more value that the variable may have.
    """

    value: Text
    scope: "Scope"
    position: int
    block: Block | None


@dataclass(eq=False, slots=True)
class Scope:
    """A file, a YAML mapping, a function, or a script inside a string."""

    file: str
    parent: "Scope | None" = None
    depth: int = 0  # how many strings or written files enclose this scope
    # True for a function, which also sees variables that are assigned below it.
    runs_later: bool = False
    imports: list["Scope"] = field(default_factory=list)
    variables: dict[str, list[Assignment]] = field(default_factory=dict)

    def child(self, *, embedded: bool = False, runs_later: bool = False) -> "Scope":
        return Scope(self.file, self, self.depth + embedded, runs_later)

    def add(self, name: str, assignment: Assignment) -> None:
        insort(self.variables.setdefault(name, []), assignment, key=_position)

    def declare(self, name: str, value: Text, *, overrides: bool = False) -> None:
        """An assignment that holds throughout the scope, wherever it stands."""
        self.add(name, Assignment(value, self, DECLARED, Block() if overrides else None))

    def lookup(self, name: str, position: int) -> Iterator[Assignment]:
        scope: Scope | None = self
        runs_later = False
        while scope:
            assignments = scope.variables.get(name, [])
            split = bisect_right(assignments, position, key=_position)
            if runs_later:
                yield from (assignments[at] for at in range(split, len(assignments)))
            for assignment in (assignments[at] for at in reversed(range(split))):
                yield assignment
                if assignment.block and position < assignment.block.end:
                    return
            for imported in scope.imports:
                yield from imported.variables.get(name, [])
            runs_later = runs_later or scope.runs_later
            scope = scope.parent


def _position(assignment: Assignment) -> int:
    return assignment.position
