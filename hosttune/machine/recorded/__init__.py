"""A machine that is one JSON file. Nothing here touches the host that it runs on."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence

from hosttune.machine.ports import Runner, Write
from hosttune.machine.recorded.devices import (
    RecordedContainers,
    RecordedGpus,
    RecordedTasks,
    RecordedUnits,
)
from hosttune.machine.recorded.files import RecordedFiles, RecordedState
from hosttune.machine.recorded.format import Recording
from hosttune.machine.recorded.resctrl import RecordedResctrl


class RecordedClock:
    """Waiting takes no time, since nothing in a recording happens by itself."""

    def __init__(self) -> None:
        self.skipped = 0.0

    def now(self) -> float:
        return time.time() + self.skipped

    def booted_at(self) -> float:
        return 0.0

    def monotonic(self) -> float:
        return time.monotonic() + self.skipped

    def sleep(self, seconds: float) -> None:
        self.skipped += seconds


class RecordedWatcher:
    """Nobody else writes to a recording."""

    def watch(self, paths: Collection[str]) -> None:
        pass

    def unwatch(self, paths: Collection[str]) -> None:
        pass

    def wait(self, seconds: float | None) -> None:
        time.sleep(3600 if seconds is None else seconds)

    def interrupt(self) -> None:
        pass

    def take(self) -> Sequence[Write]:
        return ()


class NoJournal:
    """A recording is made to be passed around, so it keeps no user's name and no config."""

    runner = Runner()

    def send(self, fields: Mapping[str, str]) -> bool:
        return False

    def kernel_log(self) -> Sequence[tuple[float, str]]:
        return ()


class NoConfigs:
    def keep(self, source: bytes, now: float) -> None:
        pass


class RecordedMachine:
    def __init__(self, recording: Recording, save: Callable[[Recording], None] | None = None):
        self.files = RecordedFiles(recording.with_cgroups())
        self.containers = RecordedContainers(self.files, recording.containers)
        self.units = RecordedUnits(self.files, recording.units, self.containers)
        self.tasks = RecordedTasks(self.files)
        self.resctrl = RecordedResctrl(self.files)
        self.watcher = RecordedWatcher()
        self.gpus = RecordedGpus(recording.gpus)
        self.state = RecordedState(self.files, self._save)
        self.clock = RecordedClock()
        self.journal, self.configs = NoJournal(), NoConfigs()
        self._store = save

    def recording(self) -> Recording:
        containers = self.containers.by_id
        return Recording(
            files=dict(self.files.texts),
            containers=None if containers is None else [*containers.values()],
            units=self.units.by_name,
            gpus=self.gpus.cards,
        )

    def _save(self) -> None:
        if self._store:
            self._store(self.recording())
