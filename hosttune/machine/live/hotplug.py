"""Hears from the kernel when a CPU comes online.

It returns with the cap that it left with, and in resctrl's default group, so it needs a pass.
"""

import errno
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

_NETLINK_KOBJECT_UEVENT = 15
_KERNELS_GROUP = 1  # udev repeats the events in group 2
_CPU_ONLINE = b"online@/devices/system/cpu/"


def watch_cpus(on_online: Callable[[], None]) -> None:
    """Calls back from another thread. Where the kernel refuses, the periodic pass has to do."""
    with suppress(OSError):
        channel = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_KOBJECT_UEVENT)
        channel.bind((0, _KERNELS_GROUP))
        threading.Thread(target=_listen, args=[channel, on_online], daemon=True).start()


def _listen(channel: socket.socket, on_online: Callable[[], None]) -> None:
    while True:
        try:
            # An event begins with its action and its device. The kernel drops what is not read.
            if channel.recv(len(_CPU_ONLINE)) == _CPU_ONLINE:
                on_online()
        except OSError as error:
            if error.errno != errno.ENOBUFS:  # a burst of other devices' events
                return
