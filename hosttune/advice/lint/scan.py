"""What the readers note about one file, to be judged once all of it has been read."""

import re
from collections import deque
from dataclasses import dataclass, field

from hosttune.advice.lint.kinds import CONFIGS, Kind
from hosttune.advice.lint.settings import KERNEL_ARGUMENTS, NAMES, Setting
from hosttune.advice.lint.tables import may_name_setting
from hosttune.advice.lint.text import Text
from hosttune.advice.lint.variables import Caller, Scope

DEEPEST_EMBEDDING = 5

_PROSE_VARIABLE = re.compile(r"(?:^|_)(?:usage|help|hint|msg|message|description)$", re.IGNORECASE)


@dataclass(frozen=True)
class Use:
    """A value that is given to a setting.

    For a cap, `capped_cpus` names the CPUs that it is set on.
    """

    setting: Setting
    value: Text
    scope: Scope
    capped_cpus: "Use | None" = None


@dataclass(frozen=True)
class Write:
    """Text sent to a file, whose name may stand in a variable."""

    target: Text
    content: Text
    scope: Scope


@dataclass(frozen=True)
class Document:
    kind: Kind
    text: Text
    scope: Scope


@dataclass
class Scan:
    root: Scope
    mentions_llama: bool = False
    uses: list[Use] = field(default_factory=list)
    writes: list[Write] = field(default_factory=list)
    included: set[str] = field(default_factory=set)  # paths of files that it takes variables from
    # The scripts that it runs. They are noted only if this starts as a list.
    calls: list[tuple[Text, Caller]] | None = None
    is_own_config: bool = False
    limits_met: set[str] = field(default_factory=set)  # why a part of the file was left out
    queued: deque[Document] = field(default_factory=deque)
    _embedded: set[tuple[Kind, int, int]] = field(default_factory=set)

    def embed(self, kind: Kind, text: Text, scope: Scope) -> None:
        """Queues a string, or a file that this one writes, to be read as a document of its own."""
        key = (kind, text.start, text.end)
        may_call = self.calls is not None and kind is Kind.SHELL
        if key in self._embedded or not (
            kind in CONFIGS or may_call or may_name_setting(text.chars)
        ):
            return
        if scope.depth < DEEPEST_EMBEDDING:
            self._embedded.add(key)
            self.queued.append(Document(kind, text, scope.child(embedded=True)))
        else:
            self.limits_met.add(f"it has strings more than {DEEPEST_EMBEDDING} deep")

    def named_value(self, name: str, value: Text, scope: Scope) -> None:
        """Notes NAME=VALUE. If the name is no setting, the value may still hold a command."""
        if name in NAMES:
            self.uses.append(Use(NAMES[name], value, scope))
        elif name.startswith("GRUB_CMDLINE"):
            self.kernel_arguments(value, scope)
        elif not _PROSE_VARIABLE.search(name):
            self.embed(Kind.STRING, value, scope)

    def kernel_arguments(self, line: Text, scope: Scope) -> None:
        for match in re.finditer(r"""(?<![\w.])([\w.]+)=([^\s"']+)""", line.chars):
            if match[1] in KERNEL_ARGUMENTS:
                self.uses.append(Use(KERNEL_ARGUMENTS[match[1]], line.group(match, 2), scope))

    def declare(self, name: str, value: Text, scope: Scope, *, overrides: bool = False) -> None:
        scope.declare(name, value, overrides=overrides)
        self.named_value(name, value, scope)
