"""The lane key `lend`."""

from collections.abc import Collection, Iterator, Sequence

from hosttune.config import values
from hosttune.config.document import Node
from hosttune.config.model import LaneConfig, Lend
from hosttune.config.reader import Reader
from hosttune.errors import Problem


def read_lend(reader: Reader, node: Node | None, lane: str, lanes: Collection[str]) -> Lend | None:
    if node is None or (node.text or "").lower() == values.NONE:
        return None
    to, spare = node.fields.get("to"), node.fields.get("spare")
    if not (to and to.text):
        others = [name for name in lanes if name != lane]
        example = node.text if node.text in others else [*others][-1] if others else "ci"
        reader.refuse(
            node.place, "`to` must name the borrower", f"write {{to: {example}}}, or none"
        )
    elif to.text == lane:
        reader.refuse(
            to.place, "a lane cannot lend to itself", "name the lane that is short of CPU"
        )
    elif reader.is_lane(to.text, to.place, lanes):
        return Lend(to.text, reader.value(spare, values.count) or 1, (spare or to).place)
    return None


def conflicts(lanes: Sequence[LaneConfig]) -> Iterator[Problem]:
    lender_of = {lane.lend.to: lane.name for lane in lanes if lane.lend}
    for lane in lanes:
        if lane.lend and (lender := lender_of.get(lane.name)):
            what = f"lane {lane.name} borrows from lane {lender}, so it cannot lend too"
            fix = f"remove this, or have lane {lender} lend to lane {lane.lend.to}"
            is_circle = lender == lane.lend.to
            yield Problem(what, "keep one of the two" if is_circle else fix, lane.places["lend"])
