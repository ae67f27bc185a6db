"""What each kind adds to the status. Most of a lane's keys need only their setting's own words."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from hosttune.change import AnyChange
from hosttune.engine.survey import Survey
from hosttune.kinds import LANE_KINDS
from hosttune.layout.model import Lane
from hosttune.settings.base import AnySetting
from hosttune.settings.table import all_settings

GOOD, ODD, BAD, QUIET = "green", "yellow", "red", "dim"
MOST_NAMES = 12  # in one row

Row = tuple[str, str, str]  # a label, its style, and the text beside it

S = TypeVar("S", bound=AnySetting)


@dataclass(frozen=True)
class LaneStatus:
    first_rows: Sequence[Row] = ()  # straight under the lane's heading
    rows: Sequence[Row] = ()
    fields: Mapping[str, object] = field(default_factory=dict)  # for JSON


@dataclass(frozen=True)
class StatusPart:
    lanes: Mapping[str, LaneStatus] = field(default_factory=dict)
    rows: Sequence[Row] = ()  # below the lanes
    fields: Mapping[str, object] = field(default_factory=dict)
    notes: Sequence[str] = ()
    # By CPU, the clocks that the kernel holds below their top.
    limits: Mapping[int, int] = field(default_factory=dict)
    caveat: str = ""  # why a host with nothing to apply still does not match the config


def compared(survey: Survey, setting: type[S]) -> S | None:
    """None unless the survey has read all its targets."""
    found = (each for each in survey.settings if isinstance(each, setting))
    return next((each for each in found if each.plan.is_whole), None)


def described(survey: Survey, differences: Sequence[AnyChange]) -> StatusPart:
    settings = {each: each.shown for each in all_settings(LANE_KINDS) if each.shown}
    lanes = {}
    for lane in survey.context.layout.lanes:
        rows, fields = list[Row](), {}
        for setting, shown in settings.items():
            value = fields[shown.field] = lane.value(setting.names[0])
            if value is not None:
                rows.append((shown.label, "", shown.wording.format(setting.describe(value))))
            rows += differing(lane, [change for change in differences if setting.owns(change.key)])
        lanes[lane.name] = LaneStatus(rows=rows, fields=fields)
    return StatusPart(lanes)


def differing(lane: Lane, changes: Sequence[AnyChange]) -> Iterator[Row]:
    for change in changes:
        if cpus := change.cpus & lane.cpus:
            yield "differs", ODD, f"{change.key.setting} is {change.old} on CPUs {cpus}"
        elif change.lane == lane.name:
            subject = change.target.subject
            whose = f" for {subject}" if subject and subject.name != lane.slice else ""
            yield "differs", ODD, f"{change.key.setting} is {change.old}{whose}"
