"""The files through which another program can undo what cpufreq was set to."""

from collections.abc import Sequence

from hosttune.ledger import Key
from hosttune.machine.ports import Files
from hosttune.machine.sysfs import CPU, CPUFREQ, INTEL_PSTATE, policy_path
from hosttune.settings.cpufreq.config import BOOST
from hosttune.settings.cpufreq.files import CAP_FILE, GOVERNOR_FILE, PREFERENCE_FILE
from hosttune.settings.cpufreq.model import CAP, GOVERNOR, PREFERENCE

# Each setting's own file in a policy, and then the others there that can change it.
_POLICY_FILES = {
    CAP: (CAP_FILE, BOOST),
    GOVERNOR: (GOVERNOR_FILE,),
    PREFERENCE: (PREFERENCE_FILE, GOVERNOR_FILE),
    BOOST: (BOOST,),
}
# A change of the driver's mode starts every policy afresh, and boost can overwrite a limit.
_SWITCHES = (
    *(f"{CPU}/amd_pstate/status", f"{INTEL_PSTATE}/status"),
    *(f"{CPUFREQ}/{BOOST}", f"{INTEL_PSTATE}/no_turbo"),
)


def files_behind(files: Files, key: Key) -> Sequence[str]:
    if not key.target.startswith("policy"):
        from hosttune.settings.cpufreq.boost import main_switch

        return [main_switch(files).path]
    own = [policy_path(key.target, name) for name in _POLICY_FILES.get(key.setting, ())]
    return [*own, *_SWITCHES] if own else []
