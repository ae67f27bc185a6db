"""The shield's entries, when the ledger is lost."""

from hosttune.change import Remark
from hosttune.kinds import SHIELD
from hosttune.settings.shield.config import wishes
from hosttune.views import Loss, Recovered


def recover(loss: Loss) -> Recovered:
    """Whatever has exactly the CPUs that the shield would give it is taken to have had them all."""
    entries = {
        key: entry._replace(found="") if entry.found == entry.wanted else entry
        for key, entry in loss.named.items()
    }
    lanes = loss.config.lanes if loss.config else ()
    if loss.is_placed or not any(wishes(lane).exclusive for lane in lanes):
        return Recovered(entries)
    message = (
        "strangers may still be confined, since neither a ledger nor the config says to which "
        "CPUs; a reboot releases them"
    )
    return Recovered(entries, [Remark(SHIELD, message)])
