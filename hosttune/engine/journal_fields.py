"""What the history holds, and its fields in the journal. Every later release must read these."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass

from hosttune.ledger import Actor
from hosttune.records import defaults

# Values of MESSAGE_ID. A change is to a setting; an act is to hosttune itself, such as a pause.
CHANGE, ACT = "9b0f6c1de4a74d0c8a35c7f2b1e86d43", "52c8e7a90d3b4f6e9c41ab7d60f2e518"

_PREFIX, _WRITER = "HOSTTUNE_", "HOSTTUNE_WRITER_"
_RUNNER = "HOSTTUNE_RUNNER_"


@dataclass(frozen=True)
class Event:
    """A change or an act. An act has no setting."""

    text: str = ""
    command: str = ""  # the one of hosttune's that did it
    config_hash: str = ""
    kind: str = ""
    target: str = ""
    setting: str = ""
    lane: str = ""
    old: str = ""
    new: str = ""
    cause: str = ""
    phase: str = ""
    result: str = ""
    summary: str = ""  # the one line that it shares with like changes
    runner: Actor = Actor()  # who ran that command
    writer: Actor = Actor()  # who undid the setting, for drift

    @property
    def is_act(self) -> bool:
        return not self.setting


def field(name: str, prefix: str = _PREFIX) -> str:
    return prefix + name.upper()


_TEXTS = {name: field(name) for name, empty in defaults(Event).items() if empty == ""}
_ACTORS = {p: [field(name, p) for name in defaults(Actor)] for p in (_RUNNER, _WRITER)}

FIELDS = (*_TEXTS.values(), *_ACTORS[_RUNNER], *_ACTORS[_WRITER])


def to_fields(event: Event) -> dict[str, str]:
    values = (
        *(getattr(event, name) for name in _TEXTS),
        *astuple(event.runner),
        *astuple(event.writer),
    )
    fields = {name: str(value) for name, value in zip(FIELDS, values, strict=True) if value}
    return {"MESSAGE_ID": ACT if event.is_act else CHANGE, **fields}


def from_fields(fields: Mapping[str, str]) -> Event:
    texts = {name: fields.get(key, "") for name, key in _TEXTS.items()}
    return Event(**texts, runner=_actor(fields, _RUNNER), writer=_actor(fields, _WRITER))


def _actor(fields: Mapping[str, str], prefix: str) -> Actor:
    command, pid, unit, user, note = (fields.get(name, "") for name in _ACTORS[prefix])
    return Actor(command, int(pid) if pid.isdecimal() and len(pid) < 10 else 0, unit, user, note)
