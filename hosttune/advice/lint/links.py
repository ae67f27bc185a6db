"""How the linted files hand variables to each other, by an include or by a call."""

import os
import re
from collections.abc import Iterator
from functools import cached_property, partial

from hosttune.advice.lint.calls import IMPLIED_FILES
from hosttune.advice.lint.expansion import UNKNOWN, Expander
from hosttune.advice.lint.limits import LeftOut
from hosttune.advice.lint.reader import Reader
from hosttune.advice.lint.scan import Scan
from hosttune.advice.lint.source import Source
from hosttune.advice.lint.variables import Caller, Scope

_ANSIBLE_VARIABLES = re.compile(r"/(?:defaults|vars|group_vars|host_vars)/")
_MOST_FOLDERS = 8
_AROUND_A_NAME = str.maketrans(dict.fromkeys("/\\\"'`()[]{}<>;&|=,:", " "))


class Links:
    def __init__(self, reader: Reader, left_out: LeftOut) -> None:
        self._reader, self._left_out = reader, left_out
        self._callers: dict[str, list[Caller]] = {}
        self._calls: dict[str, dict[str, list[Caller]]] = {}

    def imports(self, source: Source, scan: Scan) -> Iterator[Scope]:
        """The scopes of the files that this one takes variables from."""
        located = self._left_out.attempt(
            source.path,
            lambda: [self._locate(written, source.path) for written in sorted(scan.included)],
        )
        for path in dict.fromkeys(located or ()):
            if path and (related := self._reader.related(path)):
                yield related[1].root
        if "{{" in source.content:
            yield self._ansible_variables

    def callers(self, script: str) -> list[Caller]:
        """The places that run a script. Each of them is linked to its own callers too."""
        pending = [] if script in self._callers else [script]
        found = self._callers.setdefault(script, [])
        while pending:
            callee = pending.pop()
            for path in self._mentions.get(os.path.basename(callee), ()):
                if path != callee and (calls := self._calls_of(path).get(callee)):
                    self._callers[callee] += calls
                    if path not in self._callers:
                        pending.append(path)
                    calls[0].scope.root.callers = self._callers.setdefault(path, [])
        return found

    def _calls_of(self, path: str) -> dict[str, list[Caller]]:
        if path not in self._calls:
            calls = None
            if related := self._reader.related(path):
                related[1].root.imports += self.imports(*related)
                calls = self._left_out.attempt(path, partial(self._resolve_calls, path, related[1]))
            self._calls[path] = calls or {}
        return self._calls[path]

    def _resolve_calls(self, path: str, scan: Scan) -> dict[str, list[Caller]]:
        calls: dict[str, list[Caller]] = {}
        expander = Expander()
        for word, caller in scan.calls or ():
            for value in expander.values(word, caller.scope):
                # A loop's variable stands for several scripts.
                for written in value.chars.replace(UNKNOWN, "$").split():
                    if callee := self._locate(written, path):
                        calls.setdefault(callee, []).append(caller)
        return calls

    def _locate(self, written: str, origin: str) -> str | None:
        """Finds a file: relative to the one that names it, or else the only one that fits."""
        namesakes = self._by_name.get(os.path.basename(written))
        if not namesakes:
            return None
        relative = re.sub(r"^.*[$)}][^/]*/", "", written[:1000])
        beside = os.path.abspath(os.path.join(os.path.dirname(origin), relative))
        if beside in namesakes:
            return namesakes[beside]
        if written.endswith("/.env"):
            return None
        # An installed copy's path, such as /opt/app/ci/run.sh, shares only its end with the file's.
        parts = os.path.normpath(relative).strip("/").split("/")[-_MOST_FOLDERS:]
        for first in range(len(parts)):
            ending = "/" + "/".join(parts[first:])
            if fitting := [path for full, path in namesakes.items() if full.endswith(ending)]:
                return fitting[0] if len(fitting) == 1 else None
        return None

    @cached_property
    def _by_name(self) -> dict[str, dict[str, str]]:
        names: dict[str, dict[str, str]] = {}
        for path in self._reader.files:
            names.setdefault(os.path.basename(path), {})[os.path.abspath(path)] = path
        return names

    @cached_property
    def _mentions(self) -> dict[str, list[str]]:
        """For each file's name, the files that hold it as a word. Only they can run it."""
        mentions: dict[str, list[str]] = {}
        for path in self._reader.files:
            if source := self._reader.source(path):
                for name in self._names_in(source):
                    mentions.setdefault(name, []).append(path)
        return mentions

    def _names_in(self, source: Source) -> list[str]:
        words = set(source.content.translate(_AROUND_A_NAME).split())
        words.update(*(IMPLIED_FILES[word] for word in IMPLIED_FILES if word in words))
        return [word for word in words if word in self._by_name]

    @cached_property
    def _ansible_variables(self) -> Scope:
        """The variables in folders such as group_vars, which Ansible loads without any include."""
        merged = Scope("")
        for path in self._reader.files:
            if _ANSIBLE_VARIABLES.search(f"/{path}") and (related := self._reader.related(path)):
                for name, assignments in related[1].root.variables.items():
                    merged.variables.setdefault(name, []).extend(assignments)
        return merged
