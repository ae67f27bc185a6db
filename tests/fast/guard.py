"""An audit hook that keeps a test, or a child of one, off the live host."""

import os
import tempfile

HOST_FOLDERS = (
    *("/sys/", "/run/", "/var/run/", "/var/lib/hosttune", "/var/log/journal"),
    *("/etc/hosttune", "/etc/systemd"),
)
FILE_EVENTS = (
    *("open", "os.listdir", "os.scandir", "os.mkdir", "os.remove", "os.rename"),
    "sqlite3.connect",
)
HOST_PROGRAMS = (
    "systemctl",
    "busctl",
    "journalctl",
    "systemd-run",
    "docker",
    "podman",
    "stress-ng",
)


class ReachedLiveHost(BaseException):
    """Not an Exception, so that no handler in hosttune can swallow it."""


def keep_off_the_host(event, arguments):
    if event in FILE_EVENTS:
        path = arguments[0]
        forbidden = not isinstance(path, int | None) and os.fsdecode(path).startswith(HOST_FOLDERS)
    elif event in ("socket.connect", "socket.sendto"):
        forbidden = not str(arguments[1]).startswith(tempfile.gettempdir())
    elif event == "ctypes.dlopen":
        forbidden = "nvidia" in str(arguments[0])
    elif event in ("subprocess.Popen", "os.exec", "os.posix_spawn"):
        words = [os.path.basename(os.fsdecode(word)) for word in arguments[1]]
        is_live = "hosttune" in words and not {"--machine", "--help", "lint", "demo"} & {*words}
        is_live |= "week_child.py" in words and arguments[1][-1].startswith(HOST_FOLDERS)
        forbidden = words[0] in HOST_PROGRAMS or is_live
    else:
        return
    if forbidden and "PYTEST_CURRENT_TEST" in os.environ:
        raise ReachedLiveHost(event, arguments)
