"""What a lost ledger held of caps, governors and energy preferences."""

from hosttune.change import CONFIG, Remark
from hosttune.config.model import Config
from hosttune.kinds import FREQUENCY
from hosttune.ledger import Entry, Key
from hosttune.machine.ports import read_text
from hosttune.machine.sysfs import CPUFREQ, policy_path
from hosttune.settings.cpufreq.config import Clocks, clocks, with_clocks
from hosttune.settings.cpufreq.model import CAP, FLOOR, GOVERNOR, PREFERENCE
from hosttune.settings.cpufreq.modes import FILES, FORGOTTEN
from hosttune.settings.cpufreq.offline import offline_policies
from hosttune.topology import PERFORMANCE, Topology
from hosttune.views import Loss, Recovered


def loosen(config: Config, merged: Config, topology: Topology) -> Config:
    """Any cap makes a pass take every policy, and the hardware minimum is always accepted."""
    lowest = max((policy.floor for policy in topology.policies), default=None)
    own = Clocks(
        max_frequency=lowest if _names(config, CAP) else None,
        min_frequency=lowest if _names(config, FLOOR) else None,
    )
    return merged._replace(lanes=tuple(with_clocks(lane, own) for lane in merged.lanes))


def recover(loss: Loss) -> Recovered:
    entries, failures = dict[Key, Entry](), list[Remark]()
    # Policies start alike, so one on which the config sets no mode shows how the others began.
    with_modes = {key.target for key in loss.named if key.setting in FILES}
    untouched = next((p for p in loss.topology.policies if p.name not in with_modes), None)

    def first_value(setting: str) -> str:
        """Where it is unknown, a preference gets the driver's default, and a governor a failure."""
        files = loss.machine.files
        return read_text(files, policy_path(untouched.name, FILES[setting])) if untouched else ""

    for key, entry in loss.named.items():
        is_mode = key.setting in FILES
        entries[key] = entry._replace(found=first_value(key.setting)) if is_mode else entry
        if key.setting == GOVERNOR and entry.wanted == PERFORMANCE:  # it overwrote the preference
            overwritten = entry._replace(found=first_value(PREFERENCE), wanted="", pending="")
            entries.setdefault(key._replace(setting=PREFERENCE), overwritten)
    lanes = loss.config.lanes if loss.config and loss.is_certain else ()
    if not loss.is_placed and any(clocks(lane).sets_modes for lane in lanes):
        message = f"governors and energy preferences are not released, {FORGOTTEN}"
        failures.append(Remark(FREQUENCY, message))
    if loss.config and loss.is_certain:
        names = offline_policies(loss.topology).keys() & {*loss.machine.files.list(CPUFREQ)}
        # Nothing says any more which profiles were on.
        names |= {policy.name for policy in loss.topology.policies if loss.config.profiles}
        for limit in (limit for limit in (CAP, FLOOR) if _names(loss.config, limit)):
            for name in names:
                entries.setdefault(Key(FREQUENCY, limit, name), Entry(pending=CONFIG))
    return Recovered(entries, failures)


def _names(config: Config, limit: str) -> bool:
    patches = (patch for profile in config.profiles for patch in profile.lanes.values())
    own = [*map(clocks, config.lanes), *(patch.settings.get(FREQUENCY) for patch in patches)]
    return any(getattr(each, limit) for each in own if each)
