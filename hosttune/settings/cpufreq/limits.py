"""What caps and floors have in common. The kernel shows their effect, and never the request."""

from collections.abc import Mapping, Sequence

from hosttune.change import CONFIG, Goal
from hosttune.errors import Problem
from hosttune.kinds import FREQUENCY
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine.sysfs import CPUFREQ
from hosttune.quantities import format_frequency
from hosttune.settings.base import Loss, Verdict
from hosttune.settings.cpufreq.policies import OfPolicy, PolicySetting, offline_policies
from hosttune.topology import Policy


class Limit(PolicySetting[int]):
    noun: str
    hides_request = True
    settle_seconds = 3.0  # the kernel applies a request later, from a work queue, with no bound

    def parse(self, text: str) -> int | None:
        return int(text) if text.isdecimal() else None

    @classmethod
    def describe(cls, value: int) -> str:
        return format_frequency(value)

    def settled(self, target: OfPolicy[int], goal: Goal[int]) -> str:
        return str(target.reading)

    def highest(self, policies: Sequence[Policy]) -> int:
        return max(policy.peak for policy in policies)

    def judge_lane(self, lane: Lane, policies: Sequence[Policy]) -> Verdict:
        want = lane.settings[self.names[0]]
        lowest = max((policy.floor for policy in policies), default=0)
        peak_is_known = (
            policies and not lane.offline and all(p.boost is not False for p in policies)
        )
        if want.value < lowest:
            what, fix = "below the hardware minimum", f"write {format_frequency(lowest)} or more"
        elif peak_is_known and want.value > (peak := self.highest(policies)):
            what = "above the peak of every core in the lane"
            fix = f"write {format_frequency(peak)} or less, or remove the {self.noun}"
        else:
            return Verdict()
        problems = [Problem(f"{format_frequency(want.value)} is {what}", fix, want.place)]
        # The kernel keeps a limit within its range, so an accepted one is still written.
        return Verdict(absent=problems) if self.context.is_applied else Verdict(problems)

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        name, topology, config = self.names[0], self.context.topology, loss.config
        wants = (
            own for patch in (config.patches if config else ()) for own in patch.lanes.values()
        )
        if not (config and loss.is_certain and any(name in w and w[name].value for w in wants)):
            return super().recover(loss)
        policies = offline_policies(topology).keys() & {*self.files.list(CPUFREQ)}
        if config.profiles or config.slowing:  # nothing says any more what they had set
            policies |= {policy.name for policy in topology.policies}
        unknown = {Key(FREQUENCY, name, policy): Entry(pending=CONFIG) for policy in policies}
        return {**unknown, **super().recover(loss)}
