"""Where each packaging of Docker keeps its service and its settings."""

from contextlib import suppress
from dataclasses import dataclass

from hosttune.errors import Incomplete
from hosttune.machine.ports import Units


@dataclass(frozen=True)
class Packaging:
    service: str
    settings: str


USUAL = Packaging("docker.service", "/etc/docker/daemon.json")
SNAP = Packaging("snap.docker.dockerd.service", "/var/snap/docker/current/config/daemon.json")


def installed_packaging(units: Units) -> Packaging | None:
    """Of two that are installed, the one that runs."""
    with suppress(Incomplete):
        shown = units.show([USUAL.service, SNAP.service]) if units.available else {}
        loaded = [p for p in (USUAL, SNAP) if shown and shown[p.service].load_state == "loaded"]
        return min(loaded, key=lambda p: shown[p.service].active_state != "active", default=None)
    return None
