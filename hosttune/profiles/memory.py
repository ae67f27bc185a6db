"""What the clock cannot tell: switches by hand, and which profiles are hot. A reboot ends both."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from hosttune.errors import Incomplete
from hosttune.machine.ports import RUN_FOLDER, Machine, boot_id
from hosttune.records import dump_document, expect, from_json, parse_document, to_json

VERSION = 1
LARGEST_BYTES = 1 << 20
PATH = f"{RUN_FOLDER}/profiles.json"

ON, OFF = "on", "off"


@dataclass(frozen=True)
class Memory:
    """Of one profile."""

    by_hand: str = ""  # ON, OFF, or empty while `when` decides
    until: float = 0.0  # 0: until a reboot
    booted_at: float = 0.0  # if the boot time reads otherwise later, someone has set the clock
    hot_since: float = 0.0
    sensor: str = ""  # the device whose temperature has been read, to tell lost from never there

    def hand_at(self, moment: float) -> str:
        return "" if self.until and moment >= self.until else self.by_hand


def read_memories(machine: Machine) -> dict[str, Memory]:
    """Raises Incomplete for a file that is damaged."""
    data = machine.state.read(PATH)
    if data is None:
        return {}
    try:
        document = parse_document(data, VERSION, LARGEST_BYTES)
        records = expect(document.get("profiles"), dict, "profiles")
        memories = {name: from_json(Memory, record) for name, record in records.items()}
        if any(memory.by_hand not in ("", ON, OFF) for memory in memories.values()):
            raise ValueError("a switch is neither on nor off")
    except ValueError as error:
        what = f"{PATH} is damaged ({error}), so switches by hand are lost"
        raise Incomplete(what, "`hosttune profile auto` starts it afresh") from None
    if document.get("boot") != boot_id(machine.files):
        return {}
    return {name: _by_todays_clock(machine, memory) for name, memory in memories.items()}


def write_memories(machine: Machine, memories: Mapping[str, Memory]) -> None:
    records = {name: record for name, memory in memories.items() if (record := to_json(memory))}
    if not records:
        machine.state.remove(PATH)
        return
    document = {"boot": boot_id(machine.files), "profiles": records}
    machine.state.write(PATH, dump_document(VERSION, document))


def _by_todays_clock(machine: Machine, memory: Memory) -> Memory:
    """A switch lasts as long as was asked, however the clock is set meanwhile."""
    booted_at = machine.clock.booted_at() if memory.until and memory.booted_at else 0
    # Two readings of an untouched clock differ by a little too.
    if not booted_at or abs(step := booted_at - memory.booted_at) <= 1:
        return memory
    return replace(memory, until=max(memory.until + step, 1), booted_at=booted_at)
