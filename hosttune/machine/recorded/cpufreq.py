"""What the kernel makes of a write to a cpufreq policy: a refusal, a clamp, or a side effect."""

import errno
import os
import re
from collections.abc import Callable

from hosttune.errors import Incomplete
from hosttune.machine import sysfs
from hosttune.machine.cpufreq import (
    BOOST_FILE,
    CAP_FILE,
    FLOOR_FILE,
    GOVERNOR_FILE,
    GOVERNORS_FILE,
    MAX_PERF_PCT,
    PREFERENCE_FILE,
    PREFERENCES,
    PREFERENCES_FILE,
    UNCAPPED,
    Modes,
    read_cap,
    read_firmware_limit,
    read_modes,
)
from hosttune.machine.ports import Files, read_number, read_text
from hosttune.topology import INTEL_DRIVERS, PERFORMANCE, Policy, Topology

_WRITABLE = (CAP_FILE, FLOOR_FILE, GOVERNOR_FILE, PREFERENCE_FILE, BOOST_FILE)

_FIRMWARE_PREFERENCE = "balance_performance"  # a recording does not hold the firmware's own


def written(
    files: Files, topology: Callable[[], Topology], path: str, text: str
) -> dict[str, str] | None:
    folder, file = os.path.split(path)
    if file not in _WRITABLE:
        return None
    if folder == sysfs.CPUFREQ:
        return _main_boost(files, topology(), path, text)
    name = os.path.basename(folder)
    policy = next((policy for policy in topology().policies if policy.name == name), None)
    if policy is None:  # its CPUs are offline
        raise _refusal(file, errno.EBUSY)
    changed = _in_policy(files, policy, file, text)
    return {f"{folder}/{each}": value for each, value in changed.items()}


def _in_policy(files: Files, policy: Policy, file: str, text: str) -> dict[str, str]:
    if file == CAP_FILE:
        cap = _cap(files, policy, _request(file, text))
        floor = read_number(files, sysfs.policy_path(policy.name, FLOOR_FILE)) or 0
        return dict.fromkeys([file, FLOOR_FILE] if floor > cap else [file], str(cap))
    if file == FLOOR_FILE:
        request = max(_request(file, text), policy.floor)
        step = min((step for step in policy.steps if step >= request), default=request)
        return {file: str(min(step, read_cap(files, policy.name) or policy.ceiling))}
    if file == BOOST_FILE:
        if text not in ("0", "1") or read_number(files, f"{sysfs.CPUFREQ}/{BOOST_FILE}") == 0:
            raise _refusal(file, errno.EINVAL)
        return {file: text}
    modes = read_modes(files, policy.name)
    if file == GOVERNOR_FILE:
        return _governor(files, policy, modes, text)
    return {file: _preference(files, policy, modes, text)}


def _main_boost(files: Files, topology: Topology, path: str, text: str) -> dict[str, str]:
    """Flipping it flips each policy's own switch. The recorded peaks stay as they are."""
    if text not in ("0", "1"):
        raise _refusal(BOOST_FILE, errno.EINVAL)
    own = (sysfs.policy_path(policy.name, BOOST_FILE) for policy in topology.policies)
    flipped = [p for p in own if files.read(p) and read_text(files, path) != text]
    return dict.fromkeys([path, *flipped], text)


def _request(file: str, text: str) -> int:
    # The kernel narrows the number to 32 bits, and takes no negative one.
    if not re.fullmatch("[0-9]{1,19}", text) or (request := int(text) % 2**32) > UNCAPPED:
        raise _refusal(file, errno.EINVAL)
    return request


def _cap(files: Files, policy: Policy, request: int) -> int:
    firmware = read_firmware_limit(files, policy.name)
    if firmware and firmware < max(policy.steps, default=0):
        request = min(request, firmware)
    if policy.driver == "intel_cpufreq":
        percent = read_number(files, MAX_PERF_PCT) or 100
        request = min(request, policy.peak * percent // 100)
    return policy.settles_on(request)


def _governor(files: Files, policy: Policy, modes: Modes, name: str) -> dict[str, str]:
    if not modes.takes_governor(name):
        raise _refusal(GOVERNOR_FILE, errno.EINVAL)
    texts = {GOVERNOR_FILE: name}
    if name not in modes.governors:  # the write has loaded its module
        texts[GOVERNORS_FILE] = " ".join((name, *modes.governors))
    if modes.generic or not modes.preference or name == modes.governor:
        return texts
    if name == PERFORMANCE:
        unnamed = _has_unnamed_performance(files, policy)
        texts[PREFERENCE_FILE] = "default" if unnamed else PERFORMANCE
    elif policy.driver in INTEL_DRIVERS:
        # Leaving the performance governor resets the preference on Intel, but not on AMD.
        texts[PREFERENCE_FILE] = _FIRMWARE_PREFERENCE
    if policy.driver not in INTEL_DRIVERS:
        listed = (PERFORMANCE,) if name == PERFORMANCE else ("default", *PREFERENCES)
        texts[PREFERENCES_FILE] = " ".join(listed)
    return texts


def _preference(files: Files, policy: Policy, modes: Modes, name: str) -> str:
    is_raw = policy.driver in INTEL_DRIVERS and bool(re.fullmatch("[0-9]{1,3}", name))
    if name not in ("default", *PREFERENCES, *modes.preferences) and not (
        is_raw and int(name) < 256
    ):
        raise _refusal(PREFERENCE_FILE, errno.EINVAL)
    if modes.locks_preference(modes.governor) and (
        name != PERFORMANCE or _has_unnamed_performance(files, policy)
    ):
        raise _refusal(PREFERENCE_FILE, errno.EBUSY)
    return _FIRMWARE_PREFERENCE if name == "default" else name


def _has_unnamed_performance(files: Files, policy: Policy) -> bool:
    """Meteor and Arrow Lake call 16 `performance`, while the performance governor sets 0."""
    if policy.driver != "intel_pstate":
        return False
    reading = read_text(files, sysfs.policy_path(policy.name, PREFERENCE_FILE))
    return reading == "default" or "Core(TM) Ultra" in sysfs.read_cpuinfo(files, "model name")


def _refusal(file: str, code: int) -> Incomplete:
    return Incomplete(f"writing {file}: {os.strerror(code)}")
