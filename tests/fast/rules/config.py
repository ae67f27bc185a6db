"""The owner's config as a value: its text, and what it asks for."""

import json
from dataclasses import dataclass

from hosttune.cpuset import CpuSet

# The CPUs of prod and of ci. From one to another the lanes grow, shrink, move or swap.
LAYOUTS = [("0-1", "2-7"), ("6-7", "0-5"), ("0-3", "4-7"), ("4-7", "0-3"), ("2-3", "5-6")]


@dataclass(frozen=True)
class Rule:
    lane: str
    key: str
    right: object
    misspelt: object
    matches: tuple


RULES = {
    "label": Rule(
        "prod", "containers", {"label": "project=prod"}, {"label": "project=prd"}, ("web", "ci-web")
    ),
    "db": Rule("prod", "containers", "db", "dbb", ("db",)),
    "api": Rule("prod", "units", "api.service", "apii.service", ("api.service",)),
    "ci": Rule("ci", "containers", "ci-*", "cii-*", ("ci-1", "ci-web")),
}


@dataclass(frozen=True)
class Profile:
    heat: str | None  # the device that it watches
    limits: dict  # ci's cap in MHz and the card's watts; None lifts one


# In the file's order. Some of the heat's limits are above those that the config can have.
PROFILES = {
    "quiet": Profile(None, {"ci": 2000}),
    "hot": Profile("cpu", {"ci": 3000, "gpu": 300}),
    "hot_gpu": Profile("gpu", {"gpu": 350}),
    "sprint": Profile(None, {"ci": None, "gpu": None}),
}
# While a target has slowed ci as far as it may, that counts as one more profile for heat.
TARGET, DOWN_TO = "target", 2100
IN_FORCE = PROFILES | {TARGET: Profile("cpu", {"ci": DOWN_TO})}


@dataclass(frozen=True)
class Config:
    layout: tuple = LAYOUTS[0]
    exclusive: bool = True
    prod_cap: int | None = None
    ci_cap: int | None = 4000
    watts: int | None = 400
    cache: bool = True  # whether ci has a cache ceiling
    limited: bool = True  # whether ci's memory and disks are limited, and prod has a reservation
    rules: frozenset = frozenset(RULES)
    misspelt: frozenset = frozenset()
    cards: str = "all"
    has_target: bool = False
    lends: bool = False

    def cpus(self, lane):
        return CpuSet.parse(self.layout[lane == "ci"])

    def lanes_of(self, name):
        rules = (RULES[rule] for rule in self.rules - self.misspelt)
        return {"ci"} if name == "job" else {rule.lane for rule in rules if name in rule.matches}

    def limits(self, profiles):
        """By lane and for the card, with these profiles on. None is no limit."""
        limits = {"prod": self.prod_cap, "ci": self.ci_cap, "gpu": self.watts}
        on = [profile for name, profile in IN_FORCE.items() if name in profiles]
        for profile in (profile for profile in on if not profile.heat):
            limits |= profile.limits
        for profile in (profile for profile in on if profile.heat):
            limits |= {key: min(v, limits[key] or v) for key, v in profile.limits.items()}
        return limits

    def text(self):
        lanes = {
            "prod": {"cpus": self.layout[0], "exclusive": self.exclusive},
            "ci": {"cpus": self.layout[1], **({"max_cache": "50%"} if self.cache else {})},
        }
        for lane, cap in (("prod", self.prod_cap), ("ci", self.ci_cap)):
            lanes[lane] |= _cap(cap) if cap else {}
        if self.lends:
            lanes["prod"]["lend"] = {"to": "ci"}
        if self.limited:
            lanes["prod"]["memory_reserved"] = "4 GiB"
            lanes["ci"] |= {"memory_max": "2 GiB", "disk_max": {"write": "200 MB/s"}}
        for name in sorted(self.rules):
            rule = RULES[name]
            value = rule.misspelt if name in self.misspelt else rule.right
            lanes[rule.lane].setdefault(rule.key, []).append(value)
        profiles = {name: self._profile(profile) for name, profile in PROFILES.items()}
        gpus = self._gpus(self.watts) if self.watts else {}
        slowing = [{"lane": "ci", "down_to": f"{DOWN_TO} MHz"}]
        keep_below = {"keep_below": {"cpu_temperature": "80 C", "by_slowing": slowing}}
        more = gpus | (keep_below if self.has_target else {})
        return json.dumps({"version": 1, "lanes": lanes, "profiles": profiles, **more})

    def _profile(self, profile):
        keys = self._gpus(profile.limits["gpu"]) if "gpu" in profile.limits else {}
        if "ci" in profile.limits:
            keys["lanes"] = {"ci": _cap(profile.limits["ci"])}
        if profile.heat:
            keys["when"] = {f"{profile.heat}_above": "85 C", "until_below": "75 C"}
        return keys

    def _gpus(self, watts):
        return {"gpus": {self.cards: {"power_limit": f"{watts} W" if watts else "none"}}}


def _cap(megahertz):
    return {"max_frequency": f"{megahertz} MHz" if megahertz else "none"}
