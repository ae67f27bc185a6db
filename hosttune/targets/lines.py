"""What people are told of targets."""

from collections.abc import Iterable, Iterator

from hosttune.config.model import CPU_TEMPERATURE, TEMPERATURES
from hosttune.errors import Level, Problem
from hosttune.targets.choices import Reading

NO_DAEMON = "no daemon is running"
DAEMON_HANGS = "the daemon has stopped reading the sensors"
DAEMON_FIX = "`sudo hosttune install` starts it, or else `systemctl restart hosttune-daemon`"


def amount(target: str, value: float) -> str:
    return f"{round(value, 1):g} °C" if target in TEMPERATURES else f"{value:.0f} W"


def news(
    target: str, limit: float, before: Reading, now: Reading, slowed: Iterable[str]
) -> Iterator[tuple[Level, str]]:
    """The lines for the log and the history. The limit is 0 where the target has been lifted."""
    most = amount(target, limit)
    if now.is_slowing and not before.is_slowing:
        aim = f"to keep {target} below {most}; it is {amount(target, now.value)}"
        yield Level.NOTICE, f"slowing begins: {' and '.join(slowed)}, {aim}"
    elif before.is_slowing and not now.is_slowing:
        why = f"needs no slowing to stay below {most}" if limit else "is no longer held"
        why = "is not lowered by it" if now.is_out_of_reach else why
        yield Level.NOTICE, f"slowing ends: {target} {why}"
    if now.is_out_of_reach and not before.is_out_of_reach:
        yield Level.WARNING, str(out_of_reach(target, limit, now))
    if now.trouble and not before.trouble:
        yield Level.ERROR, str(unread(target, now))


def out_of_reach(target: str, limit: float, reading: Reading) -> Problem:
    fix = "raise the target, lower a down_to, or name more in by_slowing"
    if target == CPU_TEMPERATURE:
        fix = f"see with `hosttune measure` what else is busy, or {fix}"
    what = (
        f"the target of {amount(target, limit)} for {target} is out of reach: it is "
        f"{amount(target, reading.value)}, and nothing that may be slowed lowers it further"
    )
    return Problem(what, fix)


def unread(target: str, reading: Reading) -> Problem:
    what = f"{target} cannot be read, so no cap is raised: {reading.trouble}"
    return Problem(what, "see `dmesg`, and if that hardware is gone for good, restart the daemon")
