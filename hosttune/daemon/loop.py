"""The pass in a loop, woken early by the engine's events, newborn cgroups and outside writes."""

import os
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Set
from contextlib import suppress
from enum import Enum

from hosttune.change import Remark, Result
from hosttune.config.load import digest_of, read_config
from hosttune.daemon.alarm import Alarm
from hosttune.daemon.card_meter import NvidiaWatch
from hosttune.daemon.keeper import Keeper
from hosttune.daemon.lending import Lending
from hosttune.engine.results import STATE, remark_lines
from hosttune.engine.write_watch import WriteWatch
from hosttune.errors import HosttuneError, Incomplete, Level, Log, Refused
from hosttune.kinds import (
    ALL_KINDS,
    BIRTH_KINDS,
    EVENT_KINDS,
    FOLLOWING_KINDS,
    LOAN_KINDS,
    SLOW_KINDS,
)
from hosttune.machine.live.nvml_watch import UsageWatch
from hosttune.machine.ports import Machine
from hosttune.passes.apply import apply
from hosttune.passes.report import Report
from hosttune.passes.request import DAEMON, Request

PERIOD_SECONDS = 30
SLOW_PERIOD_SECONDS = 120
RECONNECT_SECONDS = (1, 2, 3, 5, 5, 10, 10, 15)
MOST_IDS = 100  # between two periodic passes, which alone notice the containers that are gone
MOST_FAILURES = 3  # for one container, likewise: a pin that does not hold still sends an event

WHOLE_PASS = "pass"  # the kind of a failure that stopped a pass before it began


class Signal(Enum):
    BIRTH = "birth"
    LOAN = "loan"
    RELOAD = "reload"
    RESYNC = "resync"
    STOP = "stop"
    SWITCH = "switch"
    WRITE = "write"


class Daemon:
    def __init__(
        self,
        machine: Machine,
        config_path: str,
        log: Log,
        notify: Callable[[str], None],
        open_nvidia: Callable[[], NvidiaWatch] = UsageWatch,
    ) -> None:
        self.machine, self.config_path, self.log, self.notify = machine, config_path, log, notify
        # A container's id, or a signal. SimpleQueue is the one that a signal handler may use.
        self.inbox: queue.SimpleQueue[str | Signal] = queue.SimpleQueue()
        self.listener: threading.Thread | None = None
        self.alarm: Alarm | None = None
        self.lending = Lending(machine, log, lambda: self.inbox.put(Signal.LOAN))
        self.keeper = Keeper(machine, log, open_nvidia, self.lending)
        self.said: dict[str, set[str]] = {}  # by kind: failures that are in the log already
        self.missed: set[str] = set()
        self.refusals: dict[str, Refused] = {}  # by the digest of the file, while it is refused
        self.next_pass = self.next_slow_pass = 0.0
        self.id_count = 0
        self.cgroups_to_watch: set[str] = set()
        self.failed: Counter[str] = Counter()  # by container id
        self.docker_enforces = False
        self.watch = WriteWatch(machine, lambda: self.inbox.put(Signal.WRITE))
        self.deafness = ""  # why no writes are heard, as the log has it
        self.after_pass: Callable[[Report], None] = lambda _: None
        self.after_period: Callable[[], None] = lambda: None
        watchdog = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6
        self.feed_seconds = watchdog / 3 if watchdog else PERIOD_SECONDS

    def run(self) -> None:
        self.periodic_pass()
        self.notify("READY=1")
        while True:
            self.lending.start()
            self.notify("WATCHDOG=1")
            waits = (self.feed_seconds, self.next_pass - time.monotonic(), self.keeper.seconds_left)
            messages = self.take_messages(min(waits))
            ids = frozenset(
                message
                for message in messages
                if isinstance(message, str) and self.failed[message] < MOST_FAILURES
            )
            self.id_count += len(ids)
            if Signal.STOP in messages:
                self._stop(messages)
                return
            self.write_loans(messages)
            if Signal.RESYNC in messages:
                self.docker_enforces = False  # it may have come back as another version
            if Signal.SWITCH in messages and self.alarm:
                self._pass(self.alarm.moment.config.profile_kinds, None)
            if Signal.RELOAD in messages:
                self.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
                self.next_slow_pass = 0.0
                self.periodic_pass()
                self.notify("READY=1")
            elif Signal.RESYNC in messages or self._is_due():
                self.periodic_pass()
            else:
                kinds = BIRTH_KINDS if Signal.BIRTH in messages else frozenset()
                if kinds := kinds | (EVENT_KINDS | FOLLOWING_KINDS if ids else frozenset()):
                    self._pass(kinds, ids)
            self._heal_writes()
            self.keep_targets()

    def _stop(self, messages: Set[str | Signal]) -> None:
        self.notify("STOPPING=1")
        self.lending.stop()
        self.write_loans(messages | self.take_messages(0))
        if self.alarm:
            self.alarm.stop()
        self.keeper.stop()
        self.watch.close()

    def write_loans(self, messages: Set[str | Signal]) -> None:
        if Signal.LOAN in messages:
            self._pass(LOAN_KINDS, None, is_step=True)

    def keep_targets(self) -> None:
        if self.keeper.seconds_left <= 0 and (due := self.keeper.look()):
            self._pass(due.kinds, None, is_step=due.is_step)
            self.keeper.after_writing()

    def _heal_writes(self) -> None:
        due = self.watch.take_due()
        if not due:
            self.watch.publish()
            return
        if kinds := frozenset(key.kind for key in due) - EVENT_KINDS:
            # Not narrowed to any container, since the guards of a cap must see every tenant.
            self._pass(kinds, None, follows_write=True)
        if ids := frozenset(e.identity for key, e in due.items() if key.kind in EVENT_KINDS):
            self._pass(EVENT_KINDS | FOLLOWING_KINDS, ids)

    def _is_due(self) -> bool:
        return self.id_count > MOST_IDS or time.monotonic() >= self.next_pass

    def take_messages(self, seconds: float) -> set[str | Signal]:
        messages: set[str | Signal] = set()
        with suppress(queue.Empty):
            messages.add(self.inbox.get(timeout=max(0, seconds)))
            while True:
                messages.add(self.inbox.get_nowait())
        return messages

    def periodic_pass(self) -> None:
        started, self.id_count = time.monotonic(), 0
        self.failed.clear()
        self._pass(ALL_KINDS if started >= self.next_slow_pass else ALL_KINDS - SLOW_KINDS, None)
        self.after_period()
        self.next_pass = max(started + PERIOD_SECONDS, time.monotonic() + 1)

    def _pass(
        self,
        kinds: frozenset[str],
        ids: frozenset[str] | None,
        follows_write: bool = False,
        is_step: bool = False,
    ) -> None:
        started, digest = time.monotonic(), self._file_digest()
        request = Request(
            self.config_path,
            kinds,
            ids,
            DAEMON,
            docker_enforces=self.docker_enforces,
            follows_write=follows_write,
            is_step=is_step,
            falls_back=True,
            # What the machine lacked for that file may have come, so a full pass asks again.
            refusal=None if kinds == ALL_KINDS else self.refusals.get(digest),
        )
        is_whole = ids is None and kinds >= ALL_KINDS - SLOW_KINDS
        self.watch.begin_pass(is_whole)
        try:
            report = apply(self.machine, request, self.log, self.watch)
        except HosttuneError as error:
            if isinstance(error, Refused):
                self.refusals = {digest: error}
            self._say_once(WHOLE_PASS, [str(problem) for problem in error.problems], replace=True)
            self.notify(
                f"STATUS={'config refused, nothing is written' if self.refusals else 'failing'}"
            )
            return
        finally:
            self._tell_of_writes()
        self.refusals = {digest: report.refusal} if report.refusal else {}
        self.docker_enforces |= report.saw_docker_enforce
        self.failed.update(
            {line.change.entry.identity for line in report.lines if line.result is Result.FAILED}
        )
        if SLOW_KINDS & report.kinds and not report.is_waiting:
            self.next_slow_pass = started + SLOW_PERIOD_SECONDS - 1
        if report.context and report.inputs and not report.pauses:
            self.lending.follow(report.context)
        self.after_pass(report)
        self._watch(report, is_whole)
        self._tell(report, is_whole)
        if ids is None and not follows_write:
            self._set_alarm(report)
            self.keeper.follow(report)
        if report.wants_events and not (self.listener and self.listener.is_alive()):
            self.listener = threading.Thread(target=self._listen, daemon=True)
            self.listener.start()

    def _tell_of_writes(self) -> None:
        self.watch.publish()
        if (fault := self.watch.fault) and fault != self.deafness:
            self.deafness = fault
            self.log(Level.NOTICE, f"polling every {PERIOD_SECONDS} s, since {fault}")

    def _watch(self, report: Report, is_whole: bool) -> None:
        if not (report.cgroups_to_watch or self.cgroups_to_watch):
            return
        self.cgroups_to_watch = (
            report.cgroups_to_watch if is_whole else self.cgroups_to_watch | report.cgroups_to_watch
        )
        try:
            self.machine.tasks.watch_births(
                self.cgroups_to_watch, lambda: self.inbox.put(Signal.BIRTH)
            )
        except Incomplete as error:
            report.failures.append(Remark(STATE, str(error)))

    def _set_alarm(self, report: Report) -> None:
        if self.alarm:
            self.alarm.stop()
        self.alarm = None
        if report.moment:
            self.alarm = Alarm(report.moment, lambda: self.inbox.put(Signal.SWITCH))

    def _tell(self, report: Report, is_whole: bool) -> None:
        problems = report.refusal.problems if report.refusal else ()
        self._say_once(WHOLE_PASS, [str(problem) for problem in problems], replace=True)
        for kind in sorted({*report.kinds, STATE}):
            failures = [failure for failure in report.failures if failure.kind == kind]
            late = {failure.message for failure in failures if failure.is_late}
            self._say_once(kind, remark_lines(failures), is_whole, late)
        failing = ", ".join(
            kind for kind, lines in self.said.items() if lines and kind != WHOLE_PASS
        )
        state = "paused" if report.pauses else "watching"
        state += "; config refused, going on with the last accepted one" if problems else ""
        self.notify(f"STATUS={state}; failing: {failing}" if failing else f"STATUS={state}")

    def _say_once(
        self, kind: str, lines: list[str], replace: bool, late: Set[str] = frozenset()
    ) -> None:
        said = self.said.get(kind, set())
        news = set(lines)
        if kind in EVENT_KINDS:
            # An overloaded engine misses a deadline now and then. It is news the second time.
            first_misses = (news & late) - said - self.missed
            self.missed = first_misses if replace else self.missed | first_misses
            news -= first_misses
        for line in lines:
            if line not in said:
                self.log(Level.ERROR if line in news else Level.INFO, line)
        self.said[kind] = news if replace else said | news

    def _file_digest(self) -> str:
        try:
            return digest_of(read_config(self.config_path))
        except Refused:
            return ""

    def _listen(self) -> None:
        attempts = 0
        while True:
            # The periodic pass reports an engine that is down.
            with suppress(Incomplete):
                for container_id in self.machine.containers.events():
                    # Events are lost while disconnected, so a connection starts with a full look.
                    self.inbox.put(container_id or Signal.RESYNC)
                    attempts = 0
            time.sleep(RECONNECT_SECONDS[min(attempts, len(RECONNECT_SECONDS) - 1)])
            attempts += 1
