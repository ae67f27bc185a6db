"""Writing to journald, in its native protocol: one datagram for each entry."""

import os
import re
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from functools import cached_property

from hosttune.errors import Incomplete
from hosttune.ledger import Actor
from hosttune.machine.live.child import run
from hosttune.machine.ports import Files, Runner, read_number
from hosttune.machine.processes import cgroup_of
from hosttune.machine.stderr import stderr_is_journal

SOCKET_PATH = "/run/systemd/journal/socket"
# A burst of changes can fill a healthy journal's queue, so some waiting is worth it.
PATIENCE_SECONDS = 1.0
PATIENCE_RENEWED_SECONDS = 60
KERNEL_LOG_SECONDS = 10
KERNEL_LOG_LINES = 2000  # the report of one kill has about a hundred

_NO_LOGIN = 0xFFFFFFFF


class LiveJournal:
    def __init__(self, files: Files, socket_path: str = SOCKET_PATH) -> None:
        self.files, self.socket_path = files, socket_path
        self._patience = self._renewal = 0.0
        self._has_complained = False

    @cached_property
    def runner(self) -> Runner:
        groups = cgroup_of(self.files, "self").split("/")
        unit = next((name for name in groups if name.endswith((".service", ".scope"))), "")
        actor = Actor("hosttune", os.getpid(), unit, _user(self.files))
        # No option can stand before the command, so this is never an argument of the user's.
        return Runner("".join(sys.argv[1:2]), actor, stderr_is_journal())

    def send(self, fields: Mapping[str, str]) -> bool:
        started = time.monotonic()
        if started >= self._renewal:
            self._patience, self._renewal = PATIENCE_SECONDS, started + PATIENCE_RENEWED_SECONDS
        try:
            # A socket of its own, so that nothing has to notice a restart of journald.
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.settimeout(max(0, self._patience))
                channel.connect(self.socket_path)
                channel.send(b"".join(_field(*item) for item in fields.items()))
        except FileNotFoundError:
            return False  # a host without a journal has nothing to mend
        except OSError as error:
            if self._has_complained:
                return False
            self._has_complained = True
            why = "it is stuck" if isinstance(error, TimeoutError | BlockingIOError) else ""
            raise Incomplete(f"the journal takes no entries ({why or error.strerror})") from None
        finally:
            self._patience -= time.monotonic() - started
        # A journal that is only slow fails and succeeds in turns, and that is one complaint.
        self._has_complained &= self._patience <= 0
        return True

    def kernel_log(self) -> Sequence[tuple[float, str]]:
        """The units' sandbox hides /dev/kmsg, and the journal has the same lines."""
        words = ["journalctl", "--dmesg", "--quiet", "--no-pager", "--output=short-unix"]
        environment = {"PATH": os.environ.get("PATH", os.defpath)}
        try:
            child = run([*words, f"--lines={KERNEL_LOG_LINES}"], environment, KERNEL_LOG_SECONDS)
        except OSError as error:
            raise Incomplete(f"journalctl cannot be run: {error.strerror}") from None
        lines = re.findall(
            r"(?m)^(\d+\.\d+) \S+ kernel: (.*)", child.output.decode(errors="replace")
        )
        return [(float(seconds), text) for seconds, text in lines]


def _field(name: str, text: str) -> bytes:
    """The form with a length, in which a newline in a name cannot begin another field."""
    value = text.encode(errors="backslashreplace")
    return b"%b\n%b%b\n" % (name.encode(), len(value).to_bytes(8, "little"), value)


def _user(files: Files) -> str:
    """A name, or else a uid: looking one up can hang for as long as a directory server does."""
    for variable in ("SUDO_USER", "DOAS_USER", "PKEXEC_UID"):
        # Root's own sudo hides whoever became root, and the kernel may still know.
        if (user := os.environ.get(variable, "")) not in ("", "root", "0"):
            return user
    login = read_number(files, "/proc/self/loginuid")
    if login not in (None, _NO_LOGIN):
        return str(login)
    is_service = "INVOCATION_ID" in os.environ
    return "" if is_service else str(os.getuid())
