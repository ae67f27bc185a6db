"""Chooses a lane for each container, and writes rules that match it in that lane only."""

from collections.abc import Sequence
from glob import escape

from hosttune.advice.init.draft import DraftLane
from hosttune.advice.init.host import Host
from hosttune.advice.init.placement import LaneFinder
from hosttune.advice.init.roles import SHORT_LIVED, Role, by_name, by_project
from hosttune.advice.init.tenants import FoundContainer
from hosttune.config import values
from hosttune.config.model import ContainerRule
from hosttune.errors import BadValue
from hosttune.tenants.matching import RuleIndex

# A name with unusual characters needs a wildcard rule. Each such rule must be tried on every
# container, so their number is limited.
MOST_WILDCARDS = 100


class RuleMatches:
    """The containers that each of init's rules would match."""

    def __init__(self, containers: Sequence[FoundContainer]) -> None:
        self.containers = containers
        self.wildcards = 0
        self.by_rule = {rule: self._search(rule) for rule in SHORT_LIVED}
        for found in containers:
            for rule in (ContainerRule("name", escape(found.name)), by_project(found.container)):
                if rule:
                    self.by_rule.setdefault(rule, []).append(found)

    def of(self, rule: ContainerRule) -> Sequence[FoundContainer] | None:
        """The containers that the rule matches, or None once too many wildcard rules were tried."""
        if rule not in self.by_rule and self.wildcards < MOST_WILDCARDS:
            self.wildcards += 1
            self.by_rule[rule] = self._search(rule)
        return self.by_rule.get(rule)

    def _search(self, rule: ContainerRule) -> list[FoundContainer]:
        index = RuleIndex([[rule]])
        return [
            found
            for found in self.containers
            if index.matching(found.name, found.container.image, found.container.labels)
        ]


class RuleWriter:
    def __init__(self, finder: LaneFinder, host: Host) -> None:
        self.finder, self.draft = finder, finder.draft
        # A container that was started in a lane's slice belongs to that lane, and needs no rule.
        self.found = [
            f for f in host.containers or () if not (f.slice_lane and finder.named(f.slice_lane))
        ]
        self.matches = RuleMatches(self.found)
        # Maps a container's name to its lane. None means that no rule may match the container. A
        # stopped container may have no entry, and then the rules of any one lane may match it.
        self.lane_of: dict[str, DraftLane | None] = {}
        # For each group rule and each role, this is the lane of its pinned containers.
        self.pinned_lanes: dict[ContainerRule | str | None, DraftLane] = {}
        self.lane_of_rule: dict[ContainerRule, DraftLane] = {}
        self.rejected_rules: set[tuple[ContainerRule, str]] = set()
        for found in sorted(self.found, key=lambda found: not found.pin):
            self._assign(found, found.role)

    def _assign(self, found: FoundContainer, role: Role | None) -> None:
        if not found.readable:
            self.lane_of[found.name] = None
            return
        if found.pin:
            lane = self._lane_of_pin(found, role)
        else:
            lane = self._lane_of_role(role) if role else None
        if not found.running:
            # Most stopped containers are leftovers, not worth a line in the file.
            if lane and role and (role.group_rule or role.job_rules):
                self.lane_of[found.name] = lane
            return
        if lane:
            self.finder.record_member(found, lane)
        elif not found.pin:
            self.draft.unplaced.append(found.name)
        can_join = lane and self.finder.parents_allow(found, lane)
        self.lane_of[found.name] = lane if can_join else None

    def _lane_of_pin(self, found: FoundContainer, role: Role | None) -> DraftLane | None:
        lane = self.finder.lane_of_pin(found)
        if lane and role:
            self.pinned_lanes.setdefault(role.lane, lane)
            self.pinned_lanes.setdefault(role.group_rule or role.lane, lane)
        elif not lane and found.running:
            self.finder.point_out_stray_pin(found)
        return lane

    def _lane_of_role(self, role: Role) -> DraftLane | None:
        """An unpinned container joins the pinned members of its group, or else its role's lane."""
        lanes, group_lane = self.draft.lanes, self.pinned_lanes.get(role.group_rule)
        by_role = self.finder.named(role.lane) or self.pinned_lanes.get(role.lane)
        is_alone = len(lanes) == 1 and not lanes[0].pinned
        if group_lane and not role.job_rules:
            return group_lane
        return by_role or (lanes[0] if is_alone else None)

    def write_rules(self) -> None:
        placed = [(f, lane) for f in self.found if (lane := self.lane_of.get(f.name))]
        for found, lane in placed:
            group_rule = found.role.group_rule if found.role else None
            if group_rule and self._add(
                lane, group_rule, SHORT_LIVED.get(group_rule, "a compose project")
            ):
                continue
            comment = found.role.description if found.role else "pinned here now"
            if not self._add(lane, by_name(found.container), comment):
                self.draft.tenant_warnings.append(
                    f"Container {found.name} is left out: no rule can name it alone. Rename it."
                )
        for found, lane in placed:
            for rule in found.role.job_rules if found.role else ():
                self._add(lane, rule, SHORT_LIVED[rule])

    def _add(self, lane: DraftLane, rule: ContainerRule, comment: str) -> bool:
        """Adds the rule and returns True, unless it also matches a container of another lane."""
        if rule in self.lane_of_rule:
            return self.lane_of_rule[rule] is lane
        if (rule, lane.name) in self.rejected_rules:
            return False
        matched = self.matches.of(rule) if _can_be_written(rule) else None
        if matched is None or any(self.lane_of.get(f.name, lane) is not lane for f in matched):
            self.rejected_rules.add((rule, lane.name))
            return False
        lane.rules[rule], self.lane_of_rule[rule] = comment, lane
        for found in matched:
            self.lane_of[found.name] = lane
            self.finder.record_member(found, lane)
        return True


def _can_be_written(rule: ContainerRule) -> bool:
    try:
        if rule.label:
            return values.label_rule(str(rule).removeprefix("label: ")) == rule
        return values.name_rule(rule.glob) == rule
    except BadValue:
        return False
