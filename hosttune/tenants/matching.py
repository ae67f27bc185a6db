"""Which lane a container belongs to."""

import re
from collections.abc import Callable, Iterator, Mapping
from fnmatch import translate

from hosttune.layout.model import Lane, Layout


class Matcher:
    """The rules of a layout, arranged so that thousands of them cost each container little."""

    def __init__(self, layout: Layout) -> None:
        self._lanes = layout.lanes
        self._by_slice = {lane.slice: lane for lane in layout.lanes}
        self._for_others = [lane for lane in layout.lanes if lane.other_containers]
        self._globs: dict[tuple[str, str], _Globs] = {}  # by what they look at, and which label
        for number, lane in enumerate(layout.lanes):
            for rule in lane.containers:
                self._globs.setdefault((rule.by, rule.label), _Globs()).add(rule.glob, number)
        self.has_rules = bool(self._globs or self._for_others)

    def lanes_of(
        self, name: str, image: str, labels: Mapping[str, str], cgroup_parent: str = ""
    ) -> list[Lane]:
        """Its slice outranks the rules. More than one lane is a conflict."""
        if home := self.lane_by_parent(cgroup_parent):
            return [home]
        texts = [("name", "", name), *(("image", "", form) for form in _spellings(image))]
        texts += (("label", key, value) for key, value in labels.items())
        return self._matching(texts) or self._for_others

    def lanes_by_name(self, name: str) -> list[Lane]:
        """For a container of which nothing else is known."""
        return self._matching([("name", "", name)])

    def lane_by_parent(self, cgroup_parent: str) -> Lane | None:
        """`hosttune-ci.slice`, and `hosttune-ci-build.slice` inside it, are lane ci."""
        parent = cgroup_parent.rstrip("/").rpartition("/")[2]
        if not parent.endswith(".slice"):
            return None
        return self._by_slice.get("-".join(parent.removesuffix(".slice").split("-")[:2]) + ".slice")

    def needs_inspection(self, listed_image: str) -> bool:
        """Once a pull moves a tag, a listing gives the image's id, and only inspect its name."""
        is_an_id = re.fullmatch("(sha256:)?[0-9a-f]{12,64}", listed_image)
        return bool(is_an_id) and ("image", "") in self._globs

    def _matching(self, texts: list[tuple[str, str, str]]) -> list[Lane]:
        numbers = {
            number
            for by, label, text in texts
            if (by, label) in self._globs
            for number in self._globs[by, label].owners(text)
        }
        return [self._lanes[number] for number in sorted(numbers)]


class _Globs:
    """Compiling a glob is slow, so one is compiled only for a text that holds its literal part."""

    def __init__(self) -> None:
        self._exact: dict[str, list[int]] = {}
        self._by_literal: dict[str, list[tuple[str, int]]] = {}
        self._compiled: dict[str, Callable[[str], object]] = {}
        self._answers: dict[str, list[int]] = {}

    def add(self, glob: str, owner: int) -> None:
        # All from the first [ to the last ] is left out, since a set can itself hold brackets.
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
