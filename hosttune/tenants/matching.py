"""Which lane a container belongs to: by the slice that it was started in, else by the rules."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import translate

from hosttune.config.model import ContainerRule, slice_name
from hosttune.layout.model import Lane, Layout
from hosttune.machine.ports import Container


def lane_of_slice(cgroup_parent: str) -> str:
    """The lane's name as a slice spells it, or "" if the slice is no lane's.

    Both `hosttune-ci.slice` and `hosttune-ci-build.slice`, which lies inside it, give "ci".
    The slice may be given by its name or by its path.
    """
    name = cgroup_parent.rstrip("/").rpartition("/")[2]
    match = re.fullmatch(r"hosttune-([a-z][a-z0-9_]{0,63})(?:-.*)?\.slice", name)
    return match[1] if match else ""


class Matcher:
    """Finds the lanes of containers under one layout."""

    def __init__(self, layout: Layout) -> None:
        self.rules = [(rule, lane) for lane in layout.lanes for rule in lane.containers]
        self._by_slice = {name: lane for lane in layout.lanes for name in lane.slices}
        self._for_others = [lane for lane in layout.lanes if lane.other_containers]
        self._rules = RuleIndex([rule] for rule, _ in self.rules)
        self.has_rules = any(lane.containers or lane.other_containers for lane in layout.lanes)

    def lanes_of(
        self, name: str, image: str, labels: Mapping[str, str], cgroup_parent: str = ""
    ) -> list[Lane]:
        """A lane's slice outranks the rules. More than one lane means that the rules conflict."""
        if home := self.lane_by_parent(cgroup_parent):
            return [home]
        return self._numbered(self._rules.matching(name, image, labels)) or self._for_others

    def names(self, container: Container) -> bool:
        """Whether a rule or a lane's slice takes it. `other_containers` does not count."""
        return bool(self.rules_of(container) or self.lane_by_parent(container.cgroup_parent))

    def rules_of(self, container: Container) -> list[int]:
        """Their positions in `rules`."""
        return self._rules.matching(container.name, container.image, container.labels)

    def lanes_by_name(self, name: str) -> list[Lane]:
        """Tries only the name rules, for a container whose image and labels are not known."""
        return self._numbered(self._rules.matching(name, None, {}))

    def lane_by_parent(self, cgroup_parent: str) -> Lane | None:
        """The lane that owns this slice, or a slice above it."""
        name = lane_of_slice(cgroup_parent) if cgroup_parent else ""
        return self._by_slice.get(slice_name(name)) if name else None

    def needs_inspection(self, listed_image: str) -> bool:
        """After a pull moves a tag, the engine lists an image id. Only inspect gives the name."""
        is_an_id = re.fullmatch("(sha256:)?[0-9a-f]{12,64}", listed_image)
        return bool(is_an_id) and self._rules.looks_at_images

    def _numbered(self, numbers: list[int]) -> list[Lane]:
        lanes = (self.rules[number][1] for number in numbers)
        return [*{lane.name: lane for lane in lanes}.values()]


class RuleIndex:
    """Groups of rules, arranged so that thousands of rules cost each container little."""

    def __init__(self, groups: Iterable[Iterable[ContainerRule]]) -> None:
        self._names, self._images = _Globs(), _Globs()
        self._labels: dict[str, _Globs] = {}
        self.looks_at_images = False
        for number, rules in enumerate(groups):
            for rule in rules:
                if rule.by == "name":
                    self._names.add(rule.glob, number)
                elif rule.by == "image":
                    self._images.add(rule.glob, number)
                    self.looks_at_images = True
                else:
                    self._labels.setdefault(rule.label, _Globs()).add(rule.glob, number)

    def matching(self, name: str, image: str | None, labels: Mapping[str, str]) -> list[int]:
        """The positions, in rising order, of the groups that have a rule for this container."""
        numbers = {*self._names.owners(name)}
        if self.looks_at_images and image is not None:
            for spelling in _spellings(image):
                numbers.update(self._images.owners(spelling))
        for key in self._labels.keys() & labels.keys():
            numbers.update(self._labels[key].owners(labels[key]))
        return sorted(numbers)


class _Globs:
    """A set of globs, each with the number of its owner.

    Compiling a glob is slow, so one is compiled only once a text contains its longest plain part.
    """

    def __init__(self) -> None:
        self._exact: dict[str, list[int]] = {}
        self._by_literal: dict[str, list[tuple[str, int]]] = {}
        self._compiled: dict[str, Callable[[str], object]] = {}
        self._answers: dict[str, list[int]] = {}

    def add(self, glob: str, owner: int) -> None:
        # Text from the first [ to the last ] never counts as plain, since a set can hold brackets.
        literals = re.split(r"[*?]|\[.*\]|\[", glob, flags=re.DOTALL)
        if len(literals) == 1:
            self._exact.setdefault(glob, []).append(owner)
        else:
            self._by_literal.setdefault(max(literals, key=len), []).append((glob, owner))

    def owners(self, text: str) -> list[int]:
        if text not in self._answers:
            self._answers[text] = [*self._exact.get(text, ()), *self._globbing(text)]
        return self._answers[text]

    def _globbing(self, text: str) -> Iterator[int]:
        for literal in filter(text.__contains__, self._by_literal):
            for glob, owner in self._by_literal[literal]:
                if glob not in self._compiled:
                    self._compiled[glob] = re.compile(translate(glob)).match
                if self._compiled[glob](text):
                    yield owner


def _spellings(image: str) -> set[str]:
    """`docker.io/library/redis:7@sha256:...` is also `redis:7` and `redis`."""
    tagged = image.partition("@")[0]
    has_tag = ":" in tagged.rpartition("/")[2]
    forms = {image, tagged, tagged.rpartition(":")[0] if has_tag else f"{tagged}:latest"}
    return forms | {form.removeprefix("docker.io/").removeprefix("library/") for form in forms}
