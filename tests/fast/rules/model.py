"""What an owner who has watched it all knows. None of it comes from hosttune's own files."""

from hosttune.cpuset import EMPTY, CpuSet
from tests.fast.rules.config import IN_FORCE, PROFILES, RULES, TARGET, Config
from tests.fast.rules.host import ALL, CONTAINERS, DEFAULT_WATTS, PEAK, PICKY

PINS = {"containers", "units"}
LIFTED = dict.fromkeys(ALL, PEAK) | {"gpu": DEFAULT_WATTS}


class Model:
    def __init__(self, host):
        self.host, self.config = host, Config()
        self.has_typo = False  # the file is `config` with a misspelt key
        self.placed = {}  # the lane in which hosttune has put each running tenant
        self.placed_on = {}  # that lane's CPUs at the time, those that were offline too
        self.own_pins = {}  # what each container was created with
        self.taken, self.let_go = set(), set()  # what a config has named, and then no longer
        self.were_tenants = set()  # one lane alone has matched these
        self.boot()

    def boot(self):
        self.is_accepted = False  # whether a pass has seen `config` since this boot
        self.hot, self.by_hand = set(), {}
        self.last_online = ALL  # at the last whole pass
        self.has_unseen_hotplug = False  # a CPU came back before any pass had missed it
        self.is_slowed = False  # by the target, as the daemon left it
        self.is_reverted, self.released = False, set()
        self.paused_at = None  # the limits when a plain pause began
        self.laid_out = None  # the config of the last pass that was free to move tenants
        self.named_before = set()  # what the last pass named, if it exited 0
        self.found = self.before_command = self.host.view()
        # Docker's pins outlast a reboot, and nothing else does.
        self.placed = {name: lane for name, lane in self.placed.items() if name in CONTAINERS}
        self.taken &= CONTAINERS.keys()
        self.let_go &= CONTAINERS.keys()

    def forget(self, name):
        self.placed.pop(name, None)
        for names in (self.taken, self.let_go, self.named_before, self.were_tenants):
            names.discard(name)

    def note_pass(self, view, code):
        """After any command that may have written."""
        named = self.named()
        if not self.is_reverted:
            self.let_go |= self.taken - named
            self.taken |= named
            self.were_tenants |= {*filter(self.lane_of, view.cpus)}
        if self.paused_at:
            return
        self.named_before = named if code == 0 and not self.is_reverted else set()
        placed = {name: lane for name, lane in self.placed.items() if self.keeps_lane(name)}
        for name, cpus in view.cpus.items():
            lane = self.lane_of(name)
            if lane and name in self.taken and cpus <= self.config.cpus(lane):
                placed[name], self.placed_on[name] = lane, self.config.cpus(lane)
        self.placed = placed if self.holds(*PINS) else {}

    # What is in force.

    def holds(self, *kinds):
        return not self.is_reverted and not self.released & {*kinds}

    def is_shielded(self):
        return self.config.exclusive and self.holds("shield", *PINS)

    def profiles_on(self):
        on = {name for name, p in PROFILES.items() if self.by_hand.get(name, p.heat in self.hot)}
        return on | {TARGET} if self.is_slowed else on

    def heat_on(self):
        return {name for name in self.profiles_on() if IN_FORCE[name].heat}

    def limits(self, profiles=None):
        """By lane and for the card. None is no limit."""
        limits = self.config.limits(self.profiles_on() if profiles is None else profiles)
        return {key: value if self.holds(kind_of(key)) else None for key, value in limits.items()}

    def heat_limits(self):
        """The limits that a heat profile bears on."""
        keys = {key for name in self.heat_on() for key in IN_FORCE[name].limits}
        # During a pause, nothing but the heat's own values is set.
        only_heat = Config(ci_cap=None, watts=None).limits(self.heat_on())
        limits = only_heat if self.paused_at and not self.is_reverted else self.limits()
        return {key: value for key, value in limits.items() if key in keys and value}

    def targets(self, key):
        """The keys of `View.limits` that a lane's or the card's limit is for."""
        return ["gpu"] if key == "gpu" else [*self.config.cpus(key)]

    def named(self, profiles=None):
        """The kinds of limit and the tenants that hosttune is asked to hold."""
        kinds = {kind_of(key) for key, value in self.limits(profiles).items() if value}
        names = (*self.host.containers, *self.host.units)
        return kinds | {n for n in names if self.config.lanes_of(n) and self.holds(kind_of(n))}

    # Who belongs where.

    def lane_of(self, name):
        lanes = self.config.lanes_of(name)
        return lanes.pop() if len(lanes) == 1 else None

    def keeps_lane(self, name):
        """Whether a tenant still has the lane in which it was placed."""
        return self.placed[name] in self.config.lanes_of(name) or name in self.behind_typo()

    def behind_typo(self):
        """The tenants of the exclusive lane that only a misspelt rule would take out of it."""
        rules = (RULES[rule] for rule in self.config.misspelt)
        names = {name for rule in rules if rule.lane == "prod" for name in rule.matches}
        return {name for name in names if self.placed.get(name) == "prod" and self.is_shielded()}

    def outside_their_lane(self, view):
        tenants = (name for name in self.placed if self.keeps_lane(name))
        return [n for n in tenants if not view.cpus[n] <= self.config.cpus(self.placed[n])]

    def kept_for_prod(self, view):
        names = (name for name in self.outside_their_lane(view) if self.placed[name] == "prod")
        return CpuSet.union(view.cpus[name] for name in names)

    def own_cpus(self, name, view):
        """Where a container or a unit would run if hosttune had never been."""
        pin = self.own_pins.get(name, EMPTY) if name in CONTAINERS else self.found.cpus[name]
        return pin & view.online or view.online

    # Why a pass may exit 3.

    def may_be_stuck(self):
        """Whether something can keep a tenant where it is."""
        host, config = self.host, self.config
        running = {*host.containers, *host.units}
        has_idle_rule = any(not running & {*RULES[rule].matches} for rule in config.rules)
        would_lose_lane = any(not config.lanes_of(name) for name in self.taken & running)
        return bool(
            not host.docker_is_up
            or (host.broken and "gpus" not in host.broken)
            or config.misspelt
            or (has_idle_rule and would_lose_lane and config.exclusive)
            or any(len(config.lanes_of(name)) > 1 for name in running)
        )

    def has_trouble(self, view):
        return bool(
            self.may_be_stuck()
            or self.host.broken
            or view.online != ALL
            or (self.host.has_small_card and self.config.cards == "all")
            or (PICKY in view.cpus and self.config.exclusive)
        )


def kind_of(key):
    if key == "gpu":
        return "gpus"
    if key in ("prod", "ci", *ALL):
        return "frequency"
    return "containers" if key in CONTAINERS else "units"
