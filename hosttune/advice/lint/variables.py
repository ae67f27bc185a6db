"""Variables, and which of their assignments can be in force at a given spot."""

import sys
from bisect import bisect_right, insort
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field

from hosttune.advice.lint.text import Text

DECLARED = -1
# This prefix keeps a template's variables apart from shell variables of the same name.
JINJA = "jinja:"
EVERY_NAME = "*"
# The folder that a script has changed to is kept as a variable, under a name that none can have.
FOLDER = "."


@dataclass(slots=True)
class Block:
    """Code that runs from top to bottom: a script, or one branch or loop of it."""

    end: int = sys.maxsize


@dataclass(frozen=True)
class Assignment:
    """One value of a variable. It replaces the earlier values until the end of its block.

    With no block, it only adds one more value that the variable may have.
    """

    value: Text
    scope: "Scope"
    position: int
    block: Block | None


@dataclass(frozen=True)
class Caller:
    """A place that runs or sources a script, and so hands its variables to it."""

    scope: "Scope"
    position: int
    given: Mapping[str, Assignment]  # set for this call alone, as in `CPUS=0-3 ./run.sh`
    sources: bool
    keeps_environment: bool


@dataclass(slots=True)
class FileFacts:
    """What holds for some names throughout a file."""

    # These variables are loop counters, so their numbers are not CPUs.
    counters: set[str] = field(default_factory=set)
    exported: set[str] = field(default_factory=set)
    associative: set[str] = field(default_factory=set)  # arrays whose keys are words
    subscripts: dict[str, list[str]] = field(default_factory=dict)  # those of each array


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
    facts: FileFacts = field(default_factory=FileFacts)
    callers: list[Caller] = field(default_factory=list)  # Only a file's own scope has any.

    @property
    def root(self) -> "Scope":
        scope = self
        while scope.parent:
            scope = scope.parent
        return scope

    def child(self, *, embedded: bool = False, runs_later: bool = False) -> "Scope":
        return Scope(self.file, self, self.depth + embedded, runs_later, facts=self.facts)

    def add(self, name: str, assignment: Assignment) -> None:
        insort(self.variables.setdefault(name, []), assignment, key=_position)

    def declare(self, name: str, value: Text, *, overrides: bool = False) -> None:
        """An assignment that holds throughout the scope, wherever it stands."""
        self.add(name, Assignment(value, self, DECLARED, Block() if overrides else None))

    def lookup(self, name: str, position: int) -> Iterator[Assignment]:
        """The assignments that can be in force: the file's own, and then those of its callers."""
        pending = deque([(self, position, False, True)])
        visited = {self.file}
        while pending:
            scope, position, runs_later, visible = pending.popleft()
            visible = visible or scope.root._exports(name)
            still_open, runs_later = yield from scope._in_file(name, position, runs_later, visible)
            callers = scope.root.callers if still_open else []
            if callers and scope is not self:
                if scope.file in visited:
                    continue
                visited.add(scope.file)
            for caller in callers:
                if name in caller.given:
                    yield caller.given[name]
                elif caller.keeps_environment and name not in caller.scope.facts.counters:
                    later, shared = runs_later and caller.sources, visible and caller.sources
                    pending.append((caller.scope, caller.position, later, shared))

    def _in_file(
        self, name: str, position: int, runs_later: bool, visible: bool
    ) -> Generator[Assignment, None, tuple[bool, bool]]:
        """Returns whether a caller's value can still hold, and whether this is in a function.

        An assignment that is not `visible` is left out, but still hides those before it.
        """
        scope: Scope | None = self
        while scope:
            assignments = scope.variables.get(name, [])
            split = bisect_right(assignments, position, key=_position)
            if runs_later and visible:
                yield from (assignments[at] for at in range(split, len(assignments)))
            for assignment in (assignments[at] for at in reversed(range(split))):
                if visible:
                    yield assignment
                if assignment.block and position < assignment.block.end:
                    return False, runs_later
            for imported in scope.imports if visible else ():
                yield from imported.variables.get(name, [])
            runs_later = runs_later or scope.runs_later
            scope = scope.parent
        return True, runs_later

    def _exports(self, name: str) -> bool:
        """A variable that a script inherits stays exported, whatever value the script gives it."""
        roots, visited = [self], {self}
        while roots:
            root = roots.pop()
            for scope in (root, *root.imports):
                if not scope.facts.exported.isdisjoint((name, EVERY_NAME if root is self else "")):
                    return True
            if any(name in caller.given for caller in root.callers):
                return True
            above = {caller.scope.root for caller in root.callers} - visited
            visited |= above
            roots += above
        return False


def _position(assignment: Assignment) -> int:
    return assignment.position
