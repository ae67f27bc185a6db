"""The daemon's watch over the kernel files behind its settings.

It has a thread of its own, because a writer must be named before it exits, even during a pass.
"""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress

from hosttune.change import DRIFT, AnyChange
from hosttune.engine.fights import was_just_fought
from hosttune.engine.outside_writes import WRITERS_PATH, OutsideWrite, OutsideWrites, dump
from hosttune.engine.watched_setting import WatchedSetting
from hosttune.errors import Incomplete
from hosttune.kinds import EVENT_KINDS
from hosttune.ledger import Entry, Key
from hosttune.machine.ports import Machine
from hosttune.machine.writers import FOR_ANOTHER
from hosttune.settings.table import owner_of

PACE_SECONDS = 0.005  # meanwhile the kernel merges the writes of one process
RECHECK_SECONDS = 0.05
# An engine writes a cgroup in steps, and sends an event of its own once it has finished.
ENGINE_SECONDS = 2


class WriteWatch:
    def __init__(self, machine: Machine, wake: Callable[[], None]) -> None:
        self.machine, self.wake = machine, wake
        self.lock = threading.Lock()
        self.by_key: dict[Key, WatchedSetting] = {}
        self.keys_of: dict[str, list[Key]] = {}  # by each path that is watched now
        self.unsettled: set[Key] = set()  # they have suspects, or a look that is not yet due
        self.due: set[Key] = set()
        self.rewritten: set[Key] = set()  # the pass under way gives them another right value
        self.began = 0.0
        self.fault = ""
        self.published: OutsideWrites | None = None
        self.listener: threading.Thread | None = None

    # What the daemon asks.

    def begin_pass(self, is_periodic: bool) -> None:
        with self.lock:
            self.began = self.machine.clock.monotonic()
            if is_periodic:
                muted = [watched for watched in self.by_key.values() if watched.is_muted]
                for watched in self.by_key.values():
                    watched.writes = 0
                self._mark()
                for watched in muted:
                    watched.see(self._read(watched), self.began, self.machine.clock.now())

    def take_due(self) -> dict[Key, Entry]:
        """The settings that a write has changed, and that no pass has dealt with."""
        with self.lock:
            due, self.due = self.due & self.by_key.keys(), set()
            by_key, now = {key: self.by_key[key] for key in due}, self.machine.clock.now()
            return {
                key: watched.entry
                for key, watched in by_key.items()
                # A pass would only find that it must back off.
                if watched.outside_write
                and not (watched.is_quick and was_just_fought(watched.entry, now))
            }

    def publish(self) -> None:
        """For the timer's pass and for commands, which cannot hear writes themselves."""
        with self.lock:
            seen = OutsideWrites(self._outside_writes(), self.fault)
        if seen != self.published:
            self._store(seen)

    def close(self) -> None:
        self._store(OutsideWrites())

    # What a pass asks.

    def outside_writes(self) -> Mapping[Key, OutsideWrite]:
        """Up to this moment, so that they cover whatever the pass has observed."""
        with self.lock:
            self._look()
            return self._outside_writes()

    def is_quick(self, key: Key) -> bool:
        return key in self.by_key and self.by_key[key].is_quick

    def before_writing(self, changes: Iterable[AnyChange]) -> None:
        with self.lock:
            self._look()
            for change in (change for change in changes if change.key in self.by_key):
                watched = self.by_key[change.key]
                if watched.is_emptied:  # or a few reloads in a row would leave it unheard
                    watched.writes = 0
                watched.accept(watched.right)
                if change.cause != DRIFT:
                    self.rewritten.add(change.key)  # systemd or an engine may write it for us
                elif change.by:  # a fight counts such heals, and so puts a bound on them
                    watched.writes, watched.healed_at = 0, self.machine.clock.monotonic()
            self._mark()

    def follow(self, entries: Mapping[Key, Entry], right: Set[Key], written: Set[Key]) -> None:
        """After a pass, which found some settings right and wrote others."""
        paths = {
            key: setting.watched_files(self.machine.files, key, entry)
            for key, entry in entries.items()
            if entry.wanted and not entry.gone_since and (setting := owner_of(key))
        }
        with self.lock:
            self._look()
            old, self.by_key = self.by_key, {}
            for key in filter(paths.get, paths):
                is_same = key in old and old[key].paths == paths[key]
                self.by_key[key] = (
                    old[key] if is_same else WatchedSetting(paths[key], Entry(), None)
                )
            rewritten, self.rewritten = self.rewritten, set()
            # Hotplug, a new driver or a restart makes a file anew, and its mark is lost.
            seen, had_fault = self.by_key.keys() & (right | written), bool(self.fault)
            self.fault = ""
            self._mark(again=self.by_key if had_fault else seen)
            for key, watched in self.by_key.items():
                if key in rewritten or not watched.entry.wanted:
                    watched.accept(self._read(watched))
                elif key in right and watched.changed_at < self.began:
                    watched.acquit()  # the pass has seen what any earlier write did
                watched.entry = entries[key]
            self._learn(key for key in seen if not entries[key].pending)

    # The rest runs under the lock.

    def _learn(self, keys: Iterable[Key]) -> None:
        """What each file reads while its setting is right, which only a quiet one can show."""
        texts = {key: self._read(self.by_key[key]) for key in keys}
        self._look()
        for key, text in texts.items():
            watched = self.by_key[key]
            if not (watched.suspects or watched.outside_write or watched.is_muted):
                watched.accept(text)

    def _listen(self) -> None:
        while True:
            self.machine.watcher.wait(RECHECK_SECONDS if self.unsettled else None)
            with self.lock:
                self._look()
            time.sleep(PACE_SECONDS)

    def _hear(self) -> None:
        for path, writer in self.machine.watcher.take() if self.listener else ():
            for key in self.by_key.keys() & self.keys_of.get(path, ()):
                self.by_key[key].hear(writer, self.machine.clock.monotonic())
                self.unsettled.add(key)

    def _look(self) -> None:
        self._hear()
        self.unsettled &= self.by_key.keys()
        texts = {key: self._read(self.by_key[key]) for key in self.unsettled}
        self._hear()  # whoever wrote before those readings is a suspect too
        clock, due_before = self.machine.clock, len(self.due)
        for key, text in texts.items():
            watched, now = self.by_key[key], clock.monotonic()
            watched.see(text, now, clock.now())
            if watched.due_at is not None and now >= watched.due_at + _patience(key, watched):
                watched.due_at = None
                self.due.add(key)
            if not watched.suspects and watched.due_at is None:
                self.unsettled.remove(key)
        if any(self.by_key[key].is_muted for key in texts):
            self._mark()
        if len(self.due) > due_before:
            self.wake()
        if self.unsettled and threading.current_thread() is not self.listener:
            self.machine.watcher.interrupt()  # it may be waiting for a write that a pass has taken

    def _mark(self, again: Iterable[Key] = ()) -> None:
        before, self.keys_of = self.keys_of, {}
        for key, watched in self.by_key.items():
            for path in () if watched.is_muted or key in self.rewritten else watched.paths:
                self.keys_of.setdefault(path, []).append(key)
        fresh = self.keys_of.keys() - before.keys()
        fresh |= self.keys_of.keys() & {path for key in again for path in self.by_key[key].paths}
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

    def _read(self, watched: WatchedSetting) -> str | None:
        return self.machine.files.read(watched.paths[0])

    def _outside_writes(self) -> dict[Key, OutsideWrite]:
        return {
            key: watched.outside_write
            for key, watched in self.by_key.items()
            if watched.outside_write
        }

    def _store(self, seen: OutsideWrites) -> None:
        with suppress(Incomplete):  # without the file, others merely name no writer
            if seen.outside_writes or seen.fault:
                self.machine.state.write(WRITERS_PATH, dump(seen))
            else:
                self.machine.state.remove(WRITERS_PATH)
            self.published = seen


def _patience(key: Key, watched: WatchedSetting) -> float:
    is_agent = any(writer.note == FOR_ANOTHER for writer in watched.writers)
    return ENGINE_SECONDS if is_agent and key.kind in EVENT_KINDS and not watched.is_emptied else 0
