"""Docker, or Podman's imitation of it."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, NoAnswer
from hosttune.machine import container_gpus
from hosttune.machine.live.docker_api import BROKEN, Api, ErrorReply
from hosttune.machine.ports import CPUS, Container, Files, Units, read_text
from hosttune.machine.unit_sources import ENVIRONMENT_FILE, variable_in

DEADLINE_SECONDS = 20
# After one missed deadline, Docker gets only this long to show that it is alive.
SECOND_CHANCE_SECONDS = 4

_DOCKER_SOCKETS = ("/run/docker.sock", "/var/run/docker.sock")
_EVENTS = ["create", "start", "restart", "update", "rename"]


class Docker:
    def __init__(self, files: Files, units: Units) -> None:
        self.files = files
        self.units = units
        # A typed `revert` must reach the Docker whose containers the units pinned.
        self.host = (
            os.environ.get("DOCKER_HOST")
            or variable_in(files.read(ENVIRONMENT_FILE), "DOCKER_HOST")
            or f"unix://{_DOCKER_SOCKETS[0]}"
        )
        self.socket = os.path.normpath("/" + self.host.removeprefix("unix://").lstrip("/"))
        self.is_podman = "podman" in os.path.realpath(self.socket)
        self.name = "Podman" if self.is_podman else "Docker"
        self.scope_prefix = "libpod-" if self.is_podman else "docker-"
        self._api: Api | None = None
        self._streaming = False
        self._has_missed = self._is_given_up = False

    def begin_pass(self) -> None:
        self._has_missed = self._is_given_up = False

    def list(self, ids: Collection[str] | None = None) -> Sequence[Container]:
        # Ids from an open event stream need no look: they have just shown that it is up.
        with self._calling(look_first=ids is None or not self._streaming) as (api, seconds):
            filters = {"filters": {"id": [*ids]}} if ids else {}
            found = api.get("/containers/json", seconds, {"all": 1, **filters})
        # One that is being created can be listed before it has a name.
        return [_listed(item) for item in found if item.get("Names")]

    def inspect(self, container_id: str) -> Container | None:
        with self._calling() as (api, seconds):
            try:
                details = api.get(f"/containers/{container_id}/json", seconds)
            except ErrorReply as error:
                if error.is_not_found:
                    return None
                raise
        if details["State"].get("Status") in ("removing", "dead"):
            return None
        access = container_gpus.read(self.files, details, runs_hooks=self.is_podman)
        return _inspected(details, self._cgroup(details), access)

    def pin(self, container_id: str, setting: str, value: CpuSet) -> None:
        update: dict[str, Any] = {"CpusetCpus" if setting == CPUS else "CpusetMems": str(value)}
        with self._calling() as (api, seconds):
            if self.is_podman:
                # Podman takes a missing restart policy for "none".
                host = api.get(f"/containers/{container_id}/json", seconds)["HostConfig"]
                if policy := host.get("RestartPolicy"):
                    update["RestartPolicy"] = policy
            reply = api.post(f"/containers/{container_id}/update", seconds, update) or {}
        for warning in reply.get("Warnings") or ():
            if "cpuset" in warning.lower():
                raise Incomplete(f"{self.name} discarded the pin: {warning}")

    def cgroup_driver(self) -> str:
        with self._calling(look_first=True) as (api, seconds):
            return str(api.get("/info", seconds).get("CgroupDriver") or "")

    def events(self) -> Iterator[str]:
        # On a thread of its own, which has no part in a pass's patience.
        query = {"filters": {"type": ["container"], "event": _EVENTS}}
        with (
            self._connected(DEADLINE_SECONDS, look_first=True) as api,
            api.stream("/events", query) as stream,
        ):
            self._streaming = True
            try:
                yield ""
                for event in stream:
                    yield event["Actor"]["ID"]
            finally:
                self._streaming = False
                self._api = None  # it may come back as another version

    def _require_running(self) -> None:
        if not self.host.startswith("unix://"):
            what = f"DOCKER_HOST is {self.host}, but pins are read from this host's kernel"
            raise Incomplete(what, "unset it, or name a unix:// socket")
        if not os.path.exists(self.socket):
            fix = f"start it, or set DOCKER_HOST to its socket in {ENVIRONMENT_FILE}"
            raise Incomplete(f"{self.name} is not running: {self.socket} does not exist", fix)
        if self.socket in _DOCKER_SOCKETS and not self.is_podman and self.units.available:
            # Connecting while systemd holds the socket would start Docker.
            service, socket = self.units.show(["docker.service", "docker.socket"]).values()
            is_up = service.active_state in ("active", "reloading")
            if socket.active_state == "active" and not is_up:
                raise Incomplete("Docker is not running", "`systemctl start docker` starts it")

    @contextmanager
    def _calling(self, look_first: bool = False) -> Iterator[tuple[Api, float]]:
        """Gives the deadline too. A Docker that hangs costs a pass one, not one per container."""
        if self._is_given_up:
            what = f"{self.name} has stopped answering, and is left alone for the rest of this pass"
            raise Incomplete(what)
        had_missed = self._has_missed
        seconds = SECOND_CHANCE_SECONDS if had_missed else DEADLINE_SECONDS
        try:
            with self._connected(seconds, look_first) as api:
                yield api, seconds
        except NoAnswer:
            self._has_missed = True
            # One stuck container must not cost the others their pins, pass after pass.
            self._is_given_up |= had_missed or not self._answers_ping()
            raise

    def _answers_ping(self) -> bool:
        api = self._api
        return bool(api and api.answers_ping(SECOND_CHANCE_SECONDS))

    @contextmanager
    def _connected(self, seconds: float, look_first: bool) -> Iterator[Api]:
        if look_first or not self._api:  # a lost connection may mean that it was stopped
            self._require_running()
        try:
            api = self._api = self._api or Api(self.socket, seconds)
            yield api
        except ErrorReply as error:
            raise Incomplete(f"{self.name} answered: {error}") from None
        except TimeoutError:
            raise NoAnswer(f"{self.name} did not answer in time") from None
        except BROKEN as error:
            self._api = None
            cause = getattr(error, "strerror", None) or str(error)
            fix = "run this with sudo" if isinstance(error, PermissionError) else ""
            raise Incomplete(f"{self.name} cannot be reached: {cause}", fix) from None

    def _cgroup(self, details: Mapping[str, Any]) -> str:
        """The container's own cgroup: its first process may have moved to one below."""
        pid = details["State"].get("Pid")
        for line in read_text(self.files, f"/proc/{pid}/cgroup").split("\n"):
            parts = line.removeprefix("0::").split("/")
            own = next((n for n, part in enumerate(parts) if details["Id"] in part), None)
            if line.startswith("0::") and own:
                has_crun_child = self.is_podman and parts[own + 1 : own + 2] == ["container"]
                return "/".join(parts[: own + 2] if has_crun_child else parts[: own + 1])
        # Where the host's processes can be seen, a missing one has just ended.
        if pid and "init.scope" not in read_text(self.files, "/proc/1/cgroup"):
            fix = "run as root on the host itself"
            raise Incomplete("its process cannot be seen from here", fix)
        return ""


def _listed(item: Mapping[str, Any]) -> Container:
    return Container(
        id=item["Id"],
        # Legacy links add names of the form /other/alias.
        name=min(item["Names"], key=lambda name: name.count("/")).lstrip("/"),
        image=item.get("Image") or "",
        labels=item.get("Labels") or {},
        running=item.get("State") in ("running", "paused"),
        created=float(item.get("Created") or 0),
    )


def _inspected(details: Mapping[str, Any], cgroup: str, access: container_gpus.Access) -> Container:
    host, config, state = details["HostConfig"], details.get("Config") or {}, details["State"]
    quota = max(host.get("CpuQuota") or 0, 0) / (host.get("CpuPeriod") or 100_000)
    return Container(
        id=details["Id"],
        name=details["Name"].lstrip("/"),
        image=config.get("Image") or "",
        labels=config.get("Labels") or {},
        running=bool(state.get("Running") or state.get("Paused")) and not state.get("Restarting"),
        cgroup=cgroup,
        cgroup_parent=host.get("CgroupParent") or "",
        cpus=CpuSet.parse_or_empty(host.get("CpusetCpus")),
        memory_nodes=CpuSet.parse_or_empty(host.get("CpusetMems")),
        cpu_quota=(host.get("NanoCpus") or 0) / 1e9 or quota,
        is_plain_quota=bool(quota),
        gpus=access.gpus,
        legacy_gpu=access.is_legacy,
    )
