"""What this machine's resctrl cannot honour, and what to do about it.

A config that this processor can never honour is refused. What a mount or another kernel would mend
is only absent, so that the rest of the config stays in force meanwhile.
"""

from collections.abc import Iterator
from dataclasses import replace

from hosttune.context import Context
from hosttune.errors import Incomplete, Problem
from hosttune.layout.model import Lane
from hosttune.machine import resctrl
from hosttune.machine.ports import Files
from hosttune.machine.resctrl import MIB, PERCENT, Mount
from hosttune.machine.sysfs import read_cpuinfo
from hosttune.quantities import WHOLE, format_share
from hosttune.settings.base import Verdict
from hosttune.settings.cache import shares
from hosttune.settings.cache.config import MAX_BANDWIDTH, MAX_CACHE, is_limited, limits_of

MOUNT_COMMAND = f"sudo mount -t resctrl resctrl {resctrl.ROOT}"
# With nofail alone, nothing would wait for the mount. Without it, a kernel that lacks resctrl
# would stop the boot.
FSTAB_LINE = f"resctrl {resctrl.ROOT} resctrl nofail,x-systemd.before=local-fs.target 0 0"

# By key: what it limits, its flag in /proc/cpuinfo, and its name in the boot option rdt=.
_FEATURES = {
    MAX_CACHE: ("the L3 cache", "cat_l3", "l3cat"),
    MAX_BANDWIDTH: ("memory bandwidth", "mba", "mba"),
}


def judge(context: Context) -> Verdict:
    lanes, files = [*filter(is_limited, context.layout.lanes)], context.machine.files
    if not lanes:
        return Verdict()
    try:
        mount = resctrl.read_mount(files)
    except Incomplete:
        return Verdict()  # the pass reports it
    refusals: list[Problem] = []
    absent: dict[str, Problem] = {}  # each cause once, however many keys it stops
    for lane in lanes:
        for key in limits_of(lane).texts():
            place = lane.settings[key].place
            if mount and shares.offers(mount, key):
                refusals += (replace(p, place=place) for p in _unfit(lane, key, mount))
            elif lack := _lacking_hardware(files, key):
                refusals.append(replace(lack, place=place))
            else:
                problem = _lacking_software(files, key, mount)
                absent.setdefault(problem.what, replace(problem, place=place))
    if mount and mount.default and len(lanes) >= mount.most_groups:
        most = max(0, mount.most_groups - 1)
        what = f"this processor can limit only {most} lanes, and the config limits {len(lanes)}"
        fix = "remove max_cache and max_bandwidth from some lanes"
        key = next(iter(limits_of(lanes[most]).texts()))
        refusals.append(Problem(what, fix, lanes[most].settings[key].place))
    return Verdict(refusals, [*absent.values()])


def _lacking_hardware(files: Files, key: str) -> Problem | None:
    resource, flag, _ = _FEATURES[key]
    flags = read_cpuinfo(files, "flags").split()
    if not flags or flag in flags:
        return None
    what = f"this CPU cannot limit {resource} through resctrl: it lacks the flag {flag}"
    if "hypervisor" in flags:
        return Problem(what, "remove the key, and limit this virtual machine on its host")
    return Problem(what, "remove the key, or see whether the firmware's setup has RDT or QoS off")


def _lacking_software(files: Files, key: str, mount: Mount | None) -> Problem:
    resource, _, option = _FEATURES[key]
    if mount:
        what = f"resctrl is mounted, but offers no way to limit {resource}"
        return Problem(what, f"remove the key, or boot with rdt={option} if the CPU has it")
    is_in_kernel = resctrl.is_in_kernel(files)
    if is_in_kernel is False and not read_cpuinfo(files, "flags"):  # not x86
        return Problem("this kernel has no resctrl for this CPU", "remove the key")
    if is_in_kernel is False:
        fix = "boot one with CONFIG_X86_CPU_RESCTRL and no rdt=! option, or remove the key"
        return Problem("this kernel offers no resctrl, so no lane is limited", fix)
    fix = f"run `{MOUNT_COMMAND}`, and add `{FSTAB_LINE}` to /etc/fstab"
    fix += "" if is_in_kernel else "; if the CPU lacks resctrl, that fails, so remove the key"
    return Problem("resctrl is not mounted, so no lane is limited", fix)


def _unfit(lane: Lane, key: str, mount: Mount) -> Iterator[Problem]:
    limits, ways, bandwidth = limits_of(lane), mount.ways, mount.bandwidth
    if key == MAX_CACHE and ways and shares.ways_for(limits, ways) < ways.fewest:
        least = format_share(-(-ways.fewest * WHOLE // max(1, ways.total)))
        what = f"this L3 has {ways.total} ways, and a lane needs {ways.fewest} at the least"
        yield Problem(what, f"write {least} or more")
    if key != MAX_BANDWIDTH or not bandwidth:
        return
    if bandwidth.step == PERCENT and limits.bandwidth_rate:
        yield Problem("this processor limits bandwidth by a percentage", "write, say, 40%")
    elif bandwidth.step == MIB and limits.bandwidth_share:
        what = "resctrl is mounted with mba_MBps, which limits bandwidth by a rate"
        yield Problem(what, "write, say, 20 GB/s, or mount it without that option")
    elif bandwidth.step != PERCENT and limits.bandwidth_share:
        yield Problem("this processor limits bandwidth by a rate", "write, say, 20 GB/s")
    elif shares.steps_for(limits, bandwidth) < bandwidth.lowest:
        least_percent = bandwidth.lowest + -bandwidth.lowest % bandwidth.granularity
        what = f"this processor cannot limit bandwidth below {least_percent}%"
        yield Problem(what, f"write {least_percent}% or more")
