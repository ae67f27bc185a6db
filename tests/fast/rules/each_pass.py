"""The rules that hold once a command has ended. Each yields what is wrong."""

from dataclasses import replace

from hosttune.cpuset import EMPTY
from tests.fast.rules.each_write import harm_to
from tests.fast.rules.host import AFFINITY, ALL, PICKY
from tests.fast.rules.model import LIFTED, PINS, kind_of

# How the host differs from what the config asks for.


def wrong_limits(model, view, kind):
    limits, is_named = model.limits(), kind in model.named()
    wanted = {target: value for key, value in limits.items() for target in model.targets(key)}
    by_the_config = kind in model.named(model.profiles_on() - model.heat_on())
    for target in (target for target in (*view.online, "gpu") if kind_of(target) == kind):
        found, right = model.found.limits[target], {wanted.get(target) or LIFTED[target]}
        if not is_named and kind not in model.taken:
            right = {found}
        elif not by_the_config and found < min(right):
            right.add(found)  # it may never have been raised
        if view.limits[target] not in right:
            yield f"{target} is at {view.limits[target]}, not at {right}"


def wrong_cpus(model, view):
    config = model.config
    for name, cpus in view.cpus.items():
        lane, own = model.lane_of(name), model.own_cpus(name, view)
        if name == "docker.service" or (name == "job" and not model.holds(*PINS)):
            continue
        if name == "job":
            is_right = cpus <= config.cpus("ci")
        elif lane and model.holds(kind_of(name)):
            is_right = cpus == config.cpus(lane) & view.online
        elif model.is_shielded():
            is_right = not cpus & config.cpus("prod") - (AFFINITY if name == PICKY else EMPTY)
            is_right |= name == PICKY and bool(AFFINITY & config.cpus("prod"))
        elif config.exclusive and model.holds("shield"):
            continue  # how much of the shield must drop with the pins is hosttune's to say
        else:
            is_right = cpus == own or (name in model.taken and cpus == view.online)
        if not is_right:
            yield f"{name} runs on {cpus}"


def wrong_cache(model, view):
    wanted = model.config.cpus("ci") if model.config.cache and model.holds("cache") else EMPTY
    if view.cache_limited != wanted & view.online:
        yield f"the cache ceiling is on {view.cache_limited or 'no CPU'}"


def wrong_memory_and_disks(model):
    by_lane = {
        "prod": {"memory.min": "memory"},
        "ci": {"memory.max": "memory", "memory.swap.max": "memory", "io.max": "disks"},
    }
    for name, files in model.host.limited().items():
        kinds = by_lane.get(model.lane_of(name), {}) if model.config.limited else {}
        if files != {file for file, kind in kinds.items() if model.holds(kind)}:
            yield f"{name} is bound by {sorted(files) or 'nothing'}"


def differences(model, view):
    yield from wrong_limits(model, view, "gpus")
    yield from wrong_limits(model, view, "frequency")
    yield from wrong_cpus(model, view)
    yield from wrong_cache(model, view)
    yield from wrong_memory_and_disks(model)


# After any command.


def no_stuck_tenant_was_harmed(model, before, after, code):
    """Rule 3: what was written for a move that failed has been taken back."""
    for name in model.outside_their_lane(after) if model.holds(*PINS) else ():
        yield from harm_to(name, model, before, after)


def a_new_container_gets_its_place(model, before, after, code, name):
    """After the daemon has heard of it, also while the config is refused."""
    if model.is_accepted and model.holds() and not model.paused_at and not model.has_trouble(after):
        yield from wrong_cpus(model, replace(after, cpus={name: after.cpus[name]}))


def the_caps_match(model, before, after, code):
    """After the steps for a target, which leave every other lane's cap alone."""
    if not model.paused_at:
        yield from wrong_limits(model, after, "frequency")


# After a whole pass.


def exit_0_means_that_the_host_matches(model, before, after, code):
    """Rules 1 and 7."""
    if code != 0 or model.paused_at or model.is_reverted:
        return
    yield from differences(model, after)
    if model.is_shielded() and after.cpus.get(PICKY, EMPTY) & model.config.cpus("prod"):
        yield f"the lane leaks to {PICKY}"
    yield from (f"a misspelt rule hides {name}" for name in model.behind_typo())


def only_an_outside_write_is_drift(model, before, after, code):
    """Rule 2. Stories have none, and only a container that is made afresh loses its pin.

    A CPU also leaves its cache group when it goes offline. Once it is back, nothing shows why.
    """
    excused = ("container ", "group ") if model.has_unseen_hotplug else ("container ",)
    lines = (line for line in model.output.splitlines() if "drift)" in line)
    yield from (line for line in lines if not any(word in line for word in excused))


def exit_3_has_a_reason(model, before, after, code):
    if code == 3 and not model.has_trouble(after):
        yield "nothing is in the way"


def one_failure_does_not_stop_the_rest(model, before, after, code):
    """Rule 8."""
    if code == 2:
        yield "a good config was refused"
    if code == 0 or model.paused_at or model.is_reverted:
        return
    if model.host.broken != "gpus":
        yield from wrong_limits(model, after, "gpus")
    if not model.may_be_stuck() and after.online == ALL:
        yield from wrong_limits(model, after, "frequency")
        yield from wrong_cpus(model, after)
        yield from wrong_cache(model, after)


def heat_is_answered(model, before, after, code):
    """Rule 5, also during a pause, with a refused config, and beside a failure."""
    spared = {*model.kept_for_prod(after), *(ALL - after.online)}
    if model.paused_at and model.laid_out:  # the lanes are still where the last pass put them
        spared |= {*(ALL - model.laid_out.cpus("ci"))}
    if model.outside_their_lane(after) and after.ci_slice:  # the move waits
        spared |= {*(ALL - after.ci_slice)}
    for key, limit in model.heat_limits().items():
        for target in {*model.targets(key)} - spared:
            is_broken = model.host.broken in (f"policy{target}/", kind_of(target))
            if after.limits[target] > limit and not is_broken:
                yield f"{target} is at {after.limits[target]}, above the heat's {limit}"


def a_container_that_two_lanes_match_is_kept_off_the_exclusive_one(model, before, after, code):
    host = model.host
    if model.paused_at or not model.is_shielded() or not host.docker_is_up or host.broken:
        return
    for name in after.cpus.keys() - model.were_tenants:
        if len(model.config.lanes_of(name)) > 1 and after.cpus[name] & model.config.cpus("prod"):
            yield f"{name} runs on {after.cpus[name]}"


# The two ways back.


def what_is_no_longer_named_is_lifted(model, before, after, code, kinds=None):
    """Rule 6. `kinds` are those that `pause --release` has just named."""
    if code != 0 or model.paused_at or model.is_reverted:
        return
    dropped = model.named_before - model.named()
    dropped = {each for each in dropped if not kinds or {each, kind_of(each)} & kinds}
    for target in (target for target in (*after.online, "gpu") if kind_of(target) in dropped):
        if after.limits[target] != LIFTED[target]:
            yield f"{target} is at {after.limits[target]}"
    for name in dropped & after.cpus.keys() - {"job"}:
        shielded = model.config.cpus("prod") if model.config.exclusive else EMPTY
        is_unit = kind_of(name) == "units"  # its own file counts again
        if (
            not (model.own_cpus(name, after) if is_unit else after.online) - shielded
            <= after.cpus[name]
        ):
            yield f"{name} runs on {after.cpus[name]}"
    if "cache" in model.released and after.cache_limited:
        yield f"the cache ceiling is on {after.cache_limited}"


def revert_goes_back_to_what_was_found(model, before, after, code):
    """Rule 6. What hosttune has lifted and let go since, it may have found again as lifted."""
    if code != 0 or not model.is_reverted:
        return
    for target, value in after.limits.items():
        was_lifted = kind_of(target) in model.let_go and value == LIFTED[target]
        if value != model.found.limits[target] and not was_lifted:
            yield f"{target} is at {value}, and was found at {model.found.limits[target]}"
    for name, cpus in after.cpus.items():
        was_lifted = name in model.let_go and cpus == after.online
        if cpus != model.own_cpus(name, after) and not was_lifted:
            yield f"{name} runs on {cpus}, and was found on {model.own_cpus(name, after)}"
    if after.cache_limited or after.persistence:
        yield "a cache ceiling or persistence is left"
    yield from wrong_memory_and_disks(model)
    yield from (f"{path} is left" for path in model.host.drop_ins())


AFTER_ANY_COMMAND = [no_stuck_tenant_was_harmed, only_an_outside_write_is_drift]
AFTER_A_PASS = [
    exit_0_means_that_the_host_matches,
    exit_3_has_a_reason,
    one_failure_does_not_stop_the_rest,
    heat_is_answered,
    a_container_that_two_lanes_match_is_kept_off_the_exclusive_one,
    what_is_no_longer_named_is_lifted,
    revert_goes_back_to_what_was_found,
]
