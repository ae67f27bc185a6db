"""All that hosttune asks of a kind of setting. A kind overrides only the parts that it has.

The pass imports a kind's own module, so that module imports the rest of its folder where it is
used: a pass then never pays for the lines of `status`, `init` or `doctor`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

    from hosttune.change import Change, Outcome, Phase, Remark
    from hosttune.config.build import Builder
    from hosttune.config.document import Node
    from hosttune.config.model import Config
    from hosttune.control import Context, Control, Inquiry, Reasons, Situation, Verdict
    from hosttune.doctor.exam import Exam
    from hosttune.errors import Problem
    from hosttune.findings import Answers
    from hosttune.layout.model import Lane
    from hosttune.ledger import Entry, Key, LaneSummary, Ledger
    from hosttune.machine.ports import Files, Machine
    from hosttune.topology import Topology
    from hosttune.views import Gauge, Loss, Proposals, Recovered, StatusPart


class Kind:
    name: str

    # The config. The schema says, with `x-kind`, which keys are this kind's.

    def read_lane(self, reader: Builder, fields: Mapping[str, Node]) -> object:
        """Its keys of one lane, as the value that the lane's `settings` will hold."""
        raise NotImplementedError

    def read_section(self, reader: Builder, node: Node) -> object:
        """Its key at the top of the file, as the value that the config's `sections` will hold."""
        raise NotImplementedError

    def overlay_lane(self, base: object | None, patch: object, keys: Collection[str]) -> object:
        """A lane's value under a profile, whose `keys` were made into `patch` by `read_lane`."""
        raise NotImplementedError

    def overlay_section(self, base: object | None, patch: object, is_on: bool) -> object:
        """Likewise for a section. A profile that is off comes too, so that it can be checked."""
        raise NotImplementedError

    def conflicts(self, config: Config) -> Iterable[Problem]:
        """What is wrong on any machine."""
        return ()

    def judge(self, inquiry: Inquiry) -> Verdict | None:
        """What this machine cannot honour. Every command asks, so it must be quick to read."""
        return None

    def review(self, inquiry: Inquiry) -> Verdict | None:
        """What a pass would find wrong only once it has observed. This may be slow."""
        return None

    # The pass.

    def controls(self, machine: Machine, context: Context) -> Sequence[Control]:
        raise NotImplementedError

    def forbids(self, situation: Situation, changes: Sequence[Change]) -> Reasons:
        """Changes that would do harm, whatever else the pass does. `check` reports them too."""
        return {}

    def defers(
        self,
        situation: Situation,
        phase: Phase,
        changes: Sequence[Change],
        outcomes: Sequence[Outcome],
    ) -> Reasons:
        """Changes of any kind that must wait, given what became of the earlier phases."""
        return {}

    def files_behind(self, files: Files, key: Key, entry: Entry) -> Sequence[str]:
        """What the daemon watches: the setting's own file, then any whose write can change it."""
        return ()

    def summarize(self, lane: Lane, summary: LaneSummary) -> LaneSummary:
        """What the ledger keeps of a lane, for the commands that read no config."""
        return summary

    # The way out.

    def leftovers(self, context: Context, entries: Mapping[Key, Entry]) -> Iterable[Remark]:
        """Says why these entries are still in the ledger after a release."""
        return ()

    def loosen(self, config: Config, merged: Config, topology: Topology) -> Config:
        """Gives `merged`, which has one lane of all CPUs, values that this machine accepts."""
        return merged

    def recover(self, loss: Loss) -> Recovered:
        """The entries that a lost ledger held."""
        from hosttune.views import Recovered

        return Recovered(loss.named)

    # Recordings.

    def snapshot_paths(self, files: Files) -> Iterable[str]:
        return ()

    def snapshot_state(self, files: Files) -> Mapping[str, str]:
        """What a recording of a running host holds beside its hardware, by path."""
        return {}

    def recorded_write(
        self, files: Files, topology: Callable[[], Topology], path: str, text: str
    ) -> Mapping[str, str] | None:
        """The files that a write changes, as the kernel would have it. None if not its path."""
        return None

    # What people are shown.

    def status(self, situation: Situation, differences: Sequence[Change]) -> StatusPart | None:
        return None

    def propose(self, machine: Machine, topology: Topology) -> Proposals | None:
        """Its lines of a first config."""
        return None

    def checks(self) -> Mapping[str, Callable[[Exam], Answers]]:
        """Its checks for `doctor`, by id."""
        return {}

    def gauges(self, ledger: Ledger) -> Iterable[Gauge]:
        return ()
