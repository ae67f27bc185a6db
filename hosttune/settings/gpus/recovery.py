"""The GPU settings that a lost ledger held."""

from hosttune.change import Remark
from hosttune.kinds import GPUS
from hosttune.ledger import Entry, Key
from hosttune.machine.ports import PERSISTENCE, POWER_LIMIT
from hosttune.settings.gpus.cards import Cards
from hosttune.settings.gpus.config import gpu_configs
from hosttune.settings.gpus.wishes import Wishes
from hosttune.views import Loss, Recovered

# A driver starts with persistence off, and a limit goes back to the card's default.
_FOUND = {PERSISTENCE: "0", POWER_LIMIT: ""}


def recover(loss: Loss) -> Recovered:
    entries = {key: entry._replace(found=_FOUND[key.setting]) for key, entry in loss.named.items()}
    configs = gpu_configs(loss.config) if loss.config else ()
    cards, failures = Cards(loss.machine), []
    # The survey of the config has named every limit but a profile's and a sleeping card's.
    if not configs or not (any(c.layer for c in configs) or any(c.is_asleep for c in cards.others)):
        return Recovered(entries)
    for card, limits in Wishes(configs, cards).possible_limits.items():
        held = {POWER_LIMIT: card.power_limit} | ({PERSISTENCE: 1} if card.persistence else {})
        # A profile that is off now may have been on when the ledger was lost.
        is_ours = card.power_limit in limits - {card.default_limit}
        if loss.is_certain if card.is_asleep else is_ours:
            for setting, value in held.items():
                entry = Entry(found=_FOUND[setting], wanted=str(value))
                entries.setdefault(Key(GPUS, setting, card.identity), entry)
        elif card.is_asleep:
            what = f"GPU {card.label} is asleep, so a power limit may be left in force"
            failures.append(Remark(GPUS, f"{what}; run this again while the card is in use"))
    return Recovered(entries, failures)
