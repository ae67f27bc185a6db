"""A policy whose CPUs are offline takes no write, and returns with the values that it had."""

from collections.abc import Collection, Iterator, Mapping

from hosttune.change import Remark
from hosttune.control import Context
from hosttune.cpuset import CpuSet
from hosttune.kinds import FREQUENCY
from hosttune.ledger import Entry, Key
from hosttune.settings.cpufreq.files import UNCAPPED
from hosttune.topology import Topology


def offline_entries(context: Context, settings: Collection[str]) -> dict[Key, Entry]:
    """They get this layout's digest, so that a change on their return has the cause `hardware`."""
    online = {policy.name for policy in context.topology.policies}
    return {
        key: entry._replace(layout=context.layout.stamp(FREQUENCY))
        for key, entry in context.ledger.of_kind(FREQUENCY)
        if key.setting in settings and key.target not in online
    }


def offline_policies(topology: Topology) -> dict[str, CpuSet]:
    """A policy is named after its first CPU."""
    return {f"policy{cpu}": CpuSet([cpu]) for cpu in topology.present - topology.online}


def leftovers(context: Context, entries: Mapping[Key, Entry]) -> Iterator[Remark]:
    policies = offline_policies(context.topology)
    for key, entry in entries.items():
        if key.target in policies and (entry.pending or entry.wanted not in ("", str(UNCAPPED))):
            message = (
                f"{key.setting} is not released: the kernel takes no write while they are "
                "offline, and they return with it; bring them online, and run this command again"
            )
            yield Remark(FREQUENCY, message, policies[key.target])
