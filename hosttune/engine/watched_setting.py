"""What is known of one watched setting: its right value, and who has written to it since."""

from collections.abc import Sequence
from dataclasses import replace

from hosttune.engine.outside_writes import OutsideWrite
from hosttune.ledger import Actor, Entry
from hosttune.machine.writers import one_of

# cpufreq applies a write later, from a work queue. One that shows nothing by then changed nothing.
LAG_SECONDS = 0.25
# A value can show just before the kernel tells of its write.
LATE_SECONDS = 0.02
QUICK_SECONDS = 0.5  # a setting that is undone so soon after a heal has a rival in a tight loop
# With this many writes and no heal, a setting goes unheard until the next heal or periodic pass.
MOST_WRITES = 20
PASS_AS_WRITES = 5  # what a write counts for if it wakes the daemon
REPEAT_AS_WRITES = 4  # and if the setting is undone already, as in a tight loop


class WatchedSetting:
    def __init__(self, paths: Sequence[str], entry: Entry, text: str | None) -> None:
        self.paths, self.entry = paths, entry
        self.right = self.text = text  # of the first path: as a pass left it, and as last read
        self.suspects: list[tuple[float, Actor]] = []  # whose writes have shown no effect yet
        self.writers: list[Actor] = []  # one of them made `text` what it is
        self.outside_write: OutsideWrite | None = None
        self.changed_at = self.healed_at = -float("inf")
        self.is_quick = False
        self.due_at: float | None = None  # when the daemon is to look at it
        self.writes = 0

    @property
    def is_muted(self) -> bool:
        return self.writes >= MOST_WRITES

    @property
    def is_emptied(self) -> bool:
        """A reload of systemd can do that to a cpuset. No engine or rival tuner does."""
        return self.outside_write is not None and not (self.text or "").strip()

    def hear(self, writer: Actor, now: float) -> None:
        self.writes += REPEAT_AS_WRITES if self.outside_write else 1
        if self.outside_write and now - self.changed_at < LATE_SECONDS:
            self.writers.append(writer)
            self.outside_write = replace(self.outside_write, by=one_of(self.writers))
        self.suspects.append((now, writer))

    def see(self, text: str | None, now: float, time: float) -> None:
        """Judges the suspects by what the file reads after their writes."""
        if text == self.text:
            is_late = self.is_muted  # what changes from now on may be the work of anyone
            self.suspects = [s for s in self.suspects if now - s[0] < LAG_SECONDS and not is_late]
            return
        self.writers = [writer for _, writer in self.suspects]
        self.text, self.suspects, self.changed_at = text, [], now
        if text is None or text == self.right or not self.writers:
            self.outside_write = None
            return
        if not self.outside_write:
            self.due_at, self.is_quick = now, now - self.healed_at < QUICK_SECONDS
            self.writes += PASS_AS_WRITES
        self.outside_write = OutsideWrite(one_of(self.writers), self.paths[0], text, time)

    def acquit(self) -> None:
        self.text, self.outside_write, self.due_at = self.right, None, None

    def accept(self, text: str | None) -> None:
        """The setting is as it should be while its file reads this."""
        self.right = self.text = text
        self.suspects, self.outside_write, self.due_at = [], None, None
