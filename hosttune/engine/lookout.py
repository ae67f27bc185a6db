"""The daemon's watch over the kernel files behind its settings.

It has a thread of its own, because a writer must be named before it exits, even during a pass.
"""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress

from hosttune.change import DRIFT, Change
from hosttune.engine.fights import was_just_fought
from hosttune.engine.sightings import SIGHTINGS_PATH, Seen, Sighting, dump
from hosttune.engine.trail import Trail
from hosttune.errors import Incomplete
from hosttune.kinds import EVENT_KINDS, load_all
from hosttune.ledger import Entry, Key
from hosttune.machine.ports import Machine
from hosttune.machine.writers import FOR_ANOTHER

PACE_SECONDS = 0.005  # meanwhile the kernel merges the writes of one process
RECHECK_SECONDS = 0.05
# An engine writes a cgroup in steps, and sends an event of its own once it has finished.
ENGINE_SECONDS = 2


class Lookout:
    def __init__(self, machine: Machine, wake: Callable[[], None]) -> None:
        self.machine, self.wake = machine, wake
        self.lock = threading.Lock()
        self.trails: dict[Key, Trail] = {}
        self.keys_of: dict[str, list[Key]] = {}  # by each path that is watched now
        self.unsettled: set[Key] = set()  # they have suspects, or a look that is not yet due
        self.due: set[Key] = set()
        self.rewritten: set[Key] = set()  # the pass under way gives them another right value
        self.began = 0.0
        self.fault = ""
        self.published: Seen | None = None
        self.listener: threading.Thread | None = None

    # What the daemon asks.

    def begin_pass(self, is_periodic: bool) -> None:
        with self.lock:
            self.began = self.machine.clock.monotonic()
            if is_periodic:
                muted = [trail for trail in self.trails.values() if trail.is_muted]
                for trail in self.trails.values():
                    trail.writes = 0
                self._mark()
                for trail in muted:
                    trail.see(self._read(trail), self.began, self.machine.clock.now())

    def take_due(self) -> dict[Key, Entry]:
        """The settings that a write has changed, and that no pass has dealt with."""
        with self.lock:
            due, self.due = self.due & self.trails.keys(), set()
            trails, now = {key: self.trails[key] for key in due}, self.machine.clock.now()
            return {
                key: trail.entry
                for key, trail in trails.items()
                # A pass would only find that it must back off.
                if trail.sighting and not (trail.is_quick and was_just_fought(trail.entry, now))
            }

    def publish(self) -> None:
        """For the timer's pass and for commands, which cannot hear writes themselves."""
        with self.lock:
            seen = Seen(self._sightings(), self.fault)
        if seen != self.published:
            self._store(seen)

    def close(self) -> None:
        self._store(Seen())

    # What a pass asks.

    def sightings(self) -> Mapping[Key, Sighting]:
        """Up to this moment, so that they cover whatever the pass has observed."""
        with self.lock:
            self._look()
            return self._sightings()

    def is_quick(self, key: Key) -> bool:
        return key in self.trails and self.trails[key].is_quick

    def before_writing(self, changes: Iterable[Change]) -> None:
        with self.lock:
            self._look()
            for change in (change for change in changes if change.key in self.trails):
                trail = self.trails[change.key]
                trail.accept(trail.right)
                if change.cause != DRIFT:
                    self.rewritten.add(change.key)  # systemd or an engine may write it for us
                elif change.by:  # a fight counts such heals, and so puts a bound on them
                    trail.writes, trail.healed_at = 0, self.machine.clock.monotonic()
            self._mark()

    def follow(self, entries: Mapping[Key, Entry], right: Set[Key], written: Set[Key]) -> None:
        """After a pass, which found some settings right and wrote others."""
        files, kinds = self.machine.files, {k.name: k for k in load_all({k.kind for k in entries})}
        paths = {
            key: kinds[key.kind].files_behind(files, key, entry)
            for key, entry in entries.items()
            if entry.wanted and not entry.gone_since and key.kind in kinds
        }
        with self.lock:
            self._look()
            old, self.trails = self.trails, {}
            for key in filter(paths.get, paths):
                is_same = key in old and old[key].paths == paths[key]
                self.trails[key] = old[key] if is_same else Trail(paths[key], Entry(), None)
            rewritten, self.rewritten = self.rewritten, set()
            # Hotplug, a new driver or a restart makes a file anew, and its mark is lost.
            seen, had_fault = self.trails.keys() & (right | written), bool(self.fault)
            self.fault = ""
            self._mark(again=self.trails if had_fault else seen)
            for key, trail in self.trails.items():
                if key in rewritten or not trail.entry.wanted:
                    trail.accept(self._read(trail))
                elif key in right and trail.changed_at < self.began:
                    trail.acquit()  # the pass has seen what any earlier write did
                trail.entry = entries[key]
            self._learn(key for key in seen if not entries[key].pending)

    # The rest runs under the lock.

    def _learn(self, keys: Iterable[Key]) -> None:
        """What each file reads while its setting is right, which only a quiet one can show."""
        texts = {key: self._read(self.trails[key]) for key in keys}
        self._look()
        for key, text in texts.items():
            trail = self.trails[key]
            if not (trail.suspects or trail.sighting or trail.is_muted):
                trail.accept(text)

    def _listen(self) -> None:
        while True:
            self.machine.watcher.wait(RECHECK_SECONDS if self.unsettled else None)
            with self.lock:
                self._look()
            time.sleep(PACE_SECONDS)

    def _hear(self) -> None:
        for path, writer in self.machine.watcher.take() if self.listener else ():
            for key in self.trails.keys() & self.keys_of.get(path, ()):
                self.trails[key].hear(writer, self.machine.clock.monotonic())
                self.unsettled.add(key)

    def _look(self) -> None:
        self._hear()
        self.unsettled &= self.trails.keys()
        texts = {key: self._read(self.trails[key]) for key in self.unsettled}
        self._hear()  # whoever wrote before those readings is a suspect too
        clock, due_before = self.machine.clock, len(self.due)
        for key, text in texts.items():
            trail, now = self.trails[key], clock.monotonic()
            trail.see(text, now, clock.now())
            if trail.due_at is not None and now >= trail.due_at + _patience(key, trail):
                trail.due_at = None
                self.due.add(key)
            if not trail.suspects and trail.due_at is None:
                self.unsettled.remove(key)
        if any(self.trails[key].is_muted for key in texts):
            self._mark()
        if len(self.due) > due_before:
            self.wake()
        if self.unsettled and threading.current_thread() is not self.listener:
            self.machine.watcher.interrupt()  # it may be waiting for a write that a pass has taken

    def _mark(self, again: Iterable[Key] = ()) -> None:
        before, self.keys_of = self.keys_of, {}
        for key, trail in self.trails.items():
            for path in () if trail.is_muted or key in self.rewritten else trail.paths:
                self.keys_of.setdefault(path, []).append(key)
        fresh = self.keys_of.keys() - before.keys()
        fresh |= self.keys_of.keys() & {path for key in again for path in self.trails[key].paths}
        if dropped := before.keys() - self.keys_of.keys():
            self.machine.watcher.unwatch(dropped)
        if not fresh:
            return
        try:
            self.machine.watcher.watch(fresh)
        except Incomplete as error:
            self.fault = str(error)
            return
        if not self.listener:
            self.listener = threading.Thread(target=self._listen, daemon=True)
            self.listener.start()

    def _read(self, trail: Trail) -> str | None:
        return self.machine.files.read(trail.paths[0])

    def _sightings(self) -> dict[Key, Sighting]:
        return {key: trail.sighting for key, trail in self.trails.items() if trail.sighting}

    def _store(self, seen: Seen) -> None:
        with suppress(Incomplete):  # without the file, others merely name no writer
            if any(seen):
                self.machine.state.write(SIGHTINGS_PATH, dump(seen))
            else:
                self.machine.state.remove(SIGHTINGS_PATH)
            self.published = seen


def _patience(key: Key, trail: Trail) -> float:
    is_agent = any(writer.note == FOR_ANOTHER for writer in trail.writers)
    return ENGINE_SECONDS if is_agent and key.kind in EVENT_KINDS else 0
