"""The cgroup in which Docker starts a container, which depends on its driver and its settings."""

import json
import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from hosttune.machine import cgroups
from hosttune.machine.docker_packagings import SNAP, USUAL, Packaging
from hosttune.machine.ports import Files, read_text

CGROUPFS, SYSTEMD = "cgroupfs", "systemd"

_CGROUPFS_PARENT = "/docker"
_DRIVER_OPTION = "native.cgroupdriver="


class DockerParents:
    def __init__(self, files: Files, ask_driver: Callable[[], str]) -> None:
        """Docker is slow to name its driver, so it is asked only where the host does not tell."""
        self.files, self._ask_driver = files, ask_driver
        found = (_read_settings(files, each) for each in (USUAL, SNAP))
        self._parent, self._driver = next(filter(any, found), ("", ""))

    def cgroup(self, own_parent: str = "") -> str:
        """For a container with this `cgroup_parent`."""
        parent = own_parent or self._parent
        if self._is_cgroupfs or (parent and not parent.endswith(".slice")):
            return self._folder(parent)
        return cgroups.slice_cgroup(parent or cgroups.DEFAULT_SLICE)

    def _folder(self, parent: str) -> str:
        folder = posixpath.normpath("/" + (parent or _CGROUPFS_PARENT).lstrip("/"))
        if not parent or parent.startswith("/") or self.files.list(cgroups.ROOT + folder):
            return folder
        return f"/{cgroups.DEFAULT_SLICE}{folder}"  # runc starts a relative path beside its service

    @cached_property
    def _is_cgroupfs(self) -> bool:
        """The running containers count first, since the settings may await a restart."""
        files, folder = self.files, self._folder(self._parent)
        has_folder = not folder.endswith(".slice") and bool(files.list(cgroups.ROOT + folder))
        if not has_folder and self._driver != CGROUPFS:
            return False
        if has_folder and cgroups.populated(files, folder):
            return True
        if any("/docker-" in scope for scope, _ in cgroups.container_scopes(files)):
            return False
        return (self._ask_driver() or self._driver) != SYSTEMD


def record(files: Files) -> dict[str, str]:
    """The rest of the settings is left out, since it may hold a proxy's password."""
    texts = {}
    for packaging in (USUAL, SNAP):
        parent, driver = _read_settings(files, packaging)
        if parent or driver:
            options = [_DRIVER_OPTION + driver] if driver else []
            settings = {"cgroup-parent": parent, "exec-opts": options}
            texts[packaging.settings] = json.dumps(settings) + "\n"
    return texts


def _read_settings(files: Files, packaging: Packaging) -> tuple[str, str]:
    """The parent and the driver. Each is empty where no flag and no file names it."""
    listing = f"{cgroups.ROOT}/{cgroups.DEFAULT_SLICE}/{packaging.service}/cgroup.procs"
    pids = read_text(files, listing).split()[:1]  # the rest are its children, such as proxies
    words = "".join(read_text(files, f"/proc/{pid}/cmdline") for pid in pids)

    def flag(name: str) -> str:
        match = re.search(f"\0--{name}[=\0]([ -~]*)", words)
        return match[1] if match else ""

    parent, driver = _read_file(files, flag("config-file") or packaging.settings)
    return flag("cgroup-parent") or parent, flag("exec-opt[=\0]native.cgroupdriver") or driver


def _read_file(files: Files, path: str) -> tuple[str, str]:
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        settings = json.loads(files.read(path) or "{}")
        parent = (settings.get("cgroup-parent") or "").strip()
        options = (option.replace(" ", "").lower() for option in settings.get("exec-opts") or ())
        drivers = [o.removeprefix(_DRIVER_OPTION) for o in options if o.startswith(_DRIVER_OPTION)]
        return parent if parent.isprintable() else "", drivers[-1] if drivers else ""
    return "", ""
