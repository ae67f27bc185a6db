"""`init`'s comment about a ceiling for the lane that builds."""

from collections.abc import Iterator

from hosttune.machine.ports import Files
from hosttune.settings.memory.ceilings import host_memory
from hosttune.settings.memory.config import MEMORY_MAX
from hosttune.views import ConfigLine, Proposals, ProposedLane


def propose(files: Files) -> Proposals:
    half_in_gib = host_memory(files) >> 31

    def for_lane(lane: ProposedLane) -> Iterator[ConfigLine]:
        if lane.is_for_builds and half_in_gib:
            yield ConfigLine(
                remark="With a ceiling, a runaway job in this lane's slice is killed before the "
                "host runs out of memory. This is half of what the host has:"
            )
            yield ConfigLine(f"# {MEMORY_MAX}: {half_in_gib} GiB")

    return Proposals(for_lane)
