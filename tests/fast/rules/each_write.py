"""The rules that hold after every write. Each yields the harm that this one write has done."""

from dataclasses import replace

from hosttune.cpuset import EMPTY
from tests.fast.rules.host import AFFINITY, CONTAINERS, PEAK, PICKY
from tests.fast.rules.model import PINS, kind_of


def harm_to(name, model, before, after):
    """What a tenant's CPUs have been given that belongs to another lane, or to no lane."""
    lane, cpus = model.placed[name], before.cpus[name] & after.cpus[name]
    own_cap = model.limits()[lane] or PEAK
    if slowed := [n for n in cpus if after.limits[n] < min(before.limits[n], own_cap)]:
        yield f"{name} is still on {slowed}, which got another lane's cap"
    if lane == "prod" and (limited := cpus & (after.cache_limited - before.cache_limited)):
        yield f"{name} is still on {limited}, which got ci's cache ceiling"
    # A slice without a pin had every CPU already.
    gained = after.ci_slice - (before.ci_slice or before.online)
    if lane == "prod" and cpus & gained:
        yield f"{name} is still on {cpus & gained}, which ci's slice got"
    for other in after.cpus.keys() - {"docker.service", PICKY}:
        lanes = model.config.lanes_of(other) | ({"prod"} if other in model.behind_typo() else set())
        is_kept_out = lane not in lanes if lanes else lane == "prod" and model.is_shielded()
        if is_kept_out and (shared := cpus & (after.cpus[other] - before.cpus[other])):
            yield f"{name} is still on {shared}, which {other} got"
    its_lane = model.config.cpus(lane) | model.placed_on[name]  # the old one, while an edit waits
    if astray := after.cpus[name] - before.cpus[name] - its_lane:
        yield f"{name} was put on {astray}, outside its lane"


def nothing_is_handed_over_while_its_owner_is_out_of_reach(model, before, after):
    """Rule 3. A job needs no Docker to move, because it follows its slice."""
    for name in model.outside_their_lane(before) if model.holds(*PINS) else ():
        is_unseen = name in CONTAINERS and name != "job" and not model.host.docker_is_up
        if is_unseen or model.paused_at:
            yield from harm_to(name, model, before, after)


def a_capped_tenant_never_gets_faster_cores(model, before, after):
    """Rule 3: its new cores are capped before it comes, and its old ones until it has left."""
    for name, lane in model.placed.items() if model.holds(*PINS) else ():
        cap = model.limits()[lane] if model.lane_of(name) == lane else None
        if cap and after.speed(name) > max(cap, before.speed(name)):
            yield f"{name} may run at {after.speed(name)} MHz, above its cap of {cap}"


def a_misspelt_rule_takes_no_tenant_off_its_lane(model, before, after):
    """A move that is taken back returns it to where the command found it."""
    for name in model.behind_typo():
        had = before.cpus[name] | model.before_command.cpus[name]
        if astray := after.cpus[name] - had - model.config.cpus("prod"):
            yield f"{name} was put on {astray}"


def two_matching_lanes_open_no_exclusive_lane(model, before, after):
    for name in after.cpus if model.is_shielded() else ():
        had = before.cpus[name] | model.before_command.cpus[name]
        gained = (after.cpus[name] - had) & model.config.cpus("prod")
        if gained and len(model.config.lanes_of(name)) > 1 and model.placed.get(name) != "prod":
            yield f"{name} gained {gained}"


def a_narrower_pin_in_the_slice_is_left_alone(model, before, after):
    pin = model.own_pins.get("job", EMPTY)
    is_inside = pin <= model.config.cpus("ci") and model.holds(*PINS)
    if is_inside and before.cpus.get("job") == pin != after.cpus["job"]:
        yield f"the job went from {pin} to {after.cpus['job']}"


def whatever_started_still_starts(model, before, after):
    """Rule 4. Docker refuses a `--cpus` above the number of CPUs that its daemon has."""
    if PICKY in after.cpus and before.cpus[PICKY] & AFFINITY and not after.cpus[PICKY] & AFFINITY:
        yield f"{PICKY} has lost {AFFINITY}, which its CPUAffinity= needs"
    if len(after.cpus["docker.service"]) < len(before.cpus["docker.service"]):
        yield f"Docker's daemon has only {after.cpus['docker.service']} left"


def heat_only_lowers(model, before, after):
    """Rule 5. CPUs that a tenant of prod could not leave may get their own cap back."""
    kept = model.kept_for_prod(after)
    for key, limit in model.heat_limits().items():
        for target in {*model.targets(key)} - {*kept}:
            if after.limits[target] > max(limit, before.limits[target]):
                yield f"{target} was raised to {after.limits[target]}, above the heat's {limit}"


def heat_raises_no_limit_that_was_set_by_hand(model, before, after):
    """Rule 5, where only the heat makes hosttune touch this kind of limit at all."""
    only_for_heat = model.named() - model.named(model.profiles_on() - model.heat_on()) - model.taken
    for target, value in after.limits.items():
        if kind_of(target) in only_for_heat and value > before.limits[target]:
            yield f"{target} was raised from {before.limits[target]} to {value}"


def a_pause_lets_only_heat_write(model, before, after):
    if not model.paused_at or model.is_reverted:
        return
    if replace(before, limits=after.limits, persistence=after.persistence) != after:
        yield "it changed something other than a limit"
    for target, value in after.limits.items():
        if value > max(model.paused_at[target], before.limits[target]):
            yield f"{target} was raised to {value}, from {model.paused_at[target]} at the pause"
        is_for_heat = kind_of(target) in map(kind_of, model.heat_limits())
        if value < min(model.paused_at[target], before.limits[target]) and not is_for_heat:
            yield f"{target} was lowered to {value} with no heat"


RULES = [
    nothing_is_handed_over_while_its_owner_is_out_of_reach,
    a_capped_tenant_never_gets_faster_cores,
    a_misspelt_rule_takes_no_tenant_off_its_lane,
    two_matching_lanes_open_no_exclusive_lane,
    a_narrower_pin_in_the_slice_is_left_alone,
    whatever_started_still_starts,
    heat_only_lowers,
    heat_raises_no_limit_that_was_set_by_hand,
    a_pause_lets_only_heat_write,
]
