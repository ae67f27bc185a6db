"""Which lane each container goes to, and rules that send it there and nowhere else."""

from collections.abc import Sequence
from glob import escape

from hosttune.config import values
from hosttune.config.model import ContainerRule
from hosttune.errors import BadValue
from hosttune.init.draft import DraftLane
from hosttune.init.host import Host
from hosttune.init.roles import SHORT_LIVED, Role, by_name, by_project
from hosttune.init.seating import Seating
from hosttune.init.tenants import FoundContainer
from hosttune.tenants.matching import RuleIndex

# A name with odd characters needs a wildcard, which must be tried on every container.
MOST_WILDCARDS = 100


def place_containers(seating: Seating, host: Host) -> None:
    Placing(seating, host).write_rules()


class Catches:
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
        """None once too many wildcards have been tried."""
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


class Placing:
    def __init__(self, seating: Seating, host: Host) -> None:
        self.seating, self.draft = seating, seating.draft
        # Its slice places a container, whatever the rules say.
        self.found = [f for f in host.containers or () if not (f.home and seating.named(f.home))]
        self.catches = Catches(self.found)
        # None: no rule may match it. Absent: it is stopped, and any one lane may have it.
        self.lane_of: dict[str, DraftLane | None] = {}
        # Where the pinned ones of each family, and of each role, are.
        self.homes: dict[ContainerRule | str | None, DraftLane] = {}
        self.owners: dict[ContainerRule, DraftLane] = {}
        self.refused: set[tuple[ContainerRule, str]] = set()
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
            if lane and role and (role.family or role.spawns):
                self.lane_of[found.name] = lane
            return
        if lane:
            self.seating.note(found, lane)
        elif not found.pin:
            self.draft.unplaced.append(found.name)
        is_free_to_go = lane and self.seating.parents_allow(found, lane)
        self.lane_of[found.name] = lane if is_free_to_go else None

    def _lane_of_pin(self, found: FoundContainer, role: Role | None) -> DraftLane | None:
        lane = self.seating.lane_of_pin(found)
        if lane and role:
            self.homes.setdefault(role.lane, lane)
            self.homes.setdefault(role.family or role.lane, lane)
        elif not lane and found.running:
            self.seating.point_out_stray_pin(found)
        return lane

    def _lane_of_role(self, role: Role) -> DraftLane | None:
        """One that has lost its pin joins its family."""
        lanes, family = self.draft.lanes, self.homes.get(role.family)
        by_role = self.seating.named(role.lane) or self.homes.get(role.lane)
        is_alone = len(lanes) == 1 and not lanes[0].pinned
        if family and not role.spawns:
            return family
        return by_role or (lanes[0] if is_alone else None)

    def write_rules(self) -> None:
        placed = [(f, lane) for f in self.found if (lane := self.lane_of.get(f.name))]
        for found, lane in placed:
            family = found.role.family if found.role else None
            if family and self._add(lane, family, SHORT_LIVED.get(family, "a compose project")):
                continue
            what = found.role.what if found.role else "pinned here now"
            if not self._add(lane, by_name(found.container), what):
                self.draft.tenant_warnings.append(
                    f"Container {found.name} is left out: no rule can name it alone. Rename it."
                )
        for found, lane in placed:
            for rule in found.role.spawns if found.role else ():
                self._add(lane, rule, SHORT_LIVED[rule])

    def _add(self, lane: DraftLane, rule: ContainerRule, what: str) -> bool:
        """Unless the rule would also catch a container that belongs elsewhere."""
        if rule in self.owners:
            return self.owners[rule] is lane
        if (rule, lane.name) in self.refused:
            return False
        caught = self.catches.of(rule) if _can_be_written(rule) else None
        if caught is None or any(self.lane_of.get(f.name, lane) is not lane for f in caught):
            self.refused.add((rule, lane.name))
            return False
        lane.rules[rule], self.owners[rule] = what, lane
        for found in caught:
            self.lane_of[found.name] = lane
            self.seating.note(found, lane)
        return True


def _can_be_written(rule: ContainerRule) -> bool:
    try:
        if rule.label:
            return values.label_rule(str(rule).removeprefix("label: ")) == rule
        return values.name_rule(rule.glob) == rule
    except BadValue:
        return False
