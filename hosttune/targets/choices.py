"""What the daemon has read and chosen, for every pass and command to see. A reboot ends it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from hosttune.errors import Incomplete
from hosttune.machine.author import Author
from hosttune.machine.ports import TARGETS_PATH, Machine, boot_id
from hosttune.records import dump_document, expect, from_json, parse_document, to_json

VERSION = 1
LARGEST_BYTES = 1 << 20


@dataclass(frozen=True)
class Reading:
    """Of one target, in degrees Celsius or in watts."""

    value: float = 0.0  # 0 if it is unknown
    trouble: str = ""
    is_slowing: bool = False
    is_out_of_reach: bool = False


@dataclass(frozen=True)
class Choices:
    # By target and then by entry of `by_slowing`, in kHz or milliwatts. A target that holds each
    # card by itself has the card's name after its own.
    caps: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    readings: Mapping[str, Reading] = field(default_factory=dict)
    busy: tuple[str, ...] = ()  # as `busy` names them
    author: Author = field(default_factory=Author)

    @property
    def chosen(self) -> dict[str, int]:
        """By entry, the lowest cap that any target needs."""
        chosen: dict[str, int] = {}
        for caps in self.caps.values():
            chosen |= {name: min(cap, chosen.get(name, cap)) for name, cap in caps.items()}
        return chosen


def read_choices(machine: Machine) -> Choices:
    """A damaged file counts as none. The daemon replaces it, and without one `check` fails."""
    with suppress(Incomplete, ValueError):
        if data := machine.state.read(TARGETS_PATH):
            document = parse_document(data, VERSION, LARGEST_BYTES)
            if document.get("boot") == boot_id(machine.files):
                return _choices(document)
    return Choices()


def _choices(document: Mapping[str, object]) -> Choices:
    def table(data: object) -> dict[str, object]:
        return expect(data, dict, "a table")

    caps = {
        target: {name: expect(cap, int, "a cap") for name, cap in table(row).items()}
        for target, row in table(document.get("caps")).items()
    }
    readings = table(document.get("readings")).items()
    return Choices(
        caps=caps,
        readings={target: from_json(Reading, record) for target, record in readings},
        busy=tuple(expect(name, str, "busy") for name in expect(document.get("busy"), list, "it")),
        author=from_json(Author, document.get("author")),
    )


def write_choices(machine: Machine, choices: Choices) -> None:
    """Only the daemon writes it, so it needs no lock."""
    document = {
        "boot": boot_id(machine.files),
        "caps": choices.caps,
        "readings": {target: to_json(each) for target, each in choices.readings.items()},
        "busy": choices.busy,
        "author": to_json(choices.author),
    }
    machine.state.write(TARGETS_PATH, dump_document(VERSION, document))
