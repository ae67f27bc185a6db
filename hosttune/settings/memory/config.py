"""The lane key `memory_max`, in bytes. 0 is no ceiling."""

from collections.abc import Mapping

from hosttune.config.build import Builder
from hosttune.config.document import Node
from hosttune.errors import BadValue, quoted
from hosttune.kinds import MEMORY
from hosttune.layout.model import Lane
from hosttune.quantities import parse_size

MEMORY_MAX = "memory_max"
SMALLEST_BYTES, LARGEST_BYTES = 16 << 20, 512 << 40
# The kernel rounds a ceiling down to whole pages, and no page is larger than this.
_PAGE_BYTES = 1 << 16


def ceiling_of(lane: Lane) -> int:
    return int(lane.settings.get(MEMORY, 0))


def read_ceiling(reader: Builder, fields: Mapping[str, Node]) -> int:
    return reader.value(fields.get("memory_max"), _ceiling) or 0


def _ceiling(text: str) -> int:
    if text.lower() == "none":
        return 0
    size = parse_size(text)
    if not SMALLEST_BYTES <= size <= LARGEST_BYTES:
        what = f"{quoted(text)} is not between 16 MiB and 512 TiB"
        raise BadValue(what, "check the number and its unit")
    return size - size % _PAGE_BYTES
