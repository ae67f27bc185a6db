"""Running threads and programs."""

import os
import socket
import threading
from collections.abc import Callable, Collection

from inotify_simple import INotify, flags

from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, KernelRefusal, NeedsRoot, NoAnswer
from hosttune.machine.cgroups import ROOT

DEADLINE_SECONDS = 20
LONGEST_ANSWER = 1 << 20
# systemd makes a cgroup first, and puts the process into it a moment later.
BIRTH_MILLISECONDS = 20


class LiveTasks:
    def __init__(self) -> None:
        self._inotify: INotify | None = None
        self._watches: set[int] = set()

    def set_affinity(self, thread: int, cpus: CpuSet) -> None:
        try:
            os.sched_setaffinity(thread, cpus)
        except OSError as error:
            raise KernelRefusal(f"setting its affinity: {error.strerror}", error.errno) from None

    def ask(self, socket_path: str, message: str) -> str:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(DEADLINE_SECONDS)
                # The other side learns who is asking only if this is set before the message leaves.
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
                connection.connect(socket_path)
                connection.sendall(message.encode())
                with connection.makefile("rb") as answer:
                    return answer.read(LONGEST_ANSWER).decode(errors="replace")
        except TimeoutError:
            raise NoAnswer(f"{socket_path} did not answer within {DEADLINE_SECONDS} s") from None
        except OSError as error:
            kind = NeedsRoot if isinstance(error, PermissionError) else Incomplete
            raise kind(f"{socket_path} cannot be reached: {error.strerror}") from None

    def watch_births(self, cgroups: Collection[str], on_birth: Callable[[], None]) -> None:
        try:
            watches = self._watch(cgroups, on_birth)
        except OSError as error:
            fix = "raise the sysctls fs.inotify.max_user_instances and max_user_watches"
            raise Incomplete(f"new cgroups cannot be watched: {error.strerror}", fix) from None
        if watches - self._watches:
            on_birth()  # a child may have been born between the pass's look and the new watch
        self._watches = watches

    def _watch(self, cgroups: Collection[str], on_birth: Callable[[], None]) -> set[int]:
        if self._inotify is None:
            self._inotify = INotify()
            threading.Thread(target=self._listen, args=[on_birth], daemon=True).start()
        watches = set()
        for cgroup in cgroups:
            try:
                watches.add(self._inotify.add_watch(ROOT + cgroup, flags.CREATE | flags.ONLYDIR))
            except FileNotFoundError:
                continue  # its parent is watched too, and tells when it appears
        return watches

    def _listen(self, on_birth: Callable[[], None]) -> None:
        while self._inotify:
            if any(
                event.wd in self._watches
                for event in self._inotify.read(read_delay=BIRTH_MILLISECONDS)
            ):
                on_birth()
