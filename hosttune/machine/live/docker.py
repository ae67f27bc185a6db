"""The Docker Engine, or Podman's imitation of it, through the official SDK."""

import errno
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, NoAnswer
from hosttune.machine import container_gpus
from hosttune.machine.environment import ENVIRONMENT_FILE, variable_in
from hosttune.machine.ports import CPUS, Container, Files, Units, read_text

if TYPE_CHECKING:
    from docker import APIClient

DEADLINE_SECONDS = 20
# After one missed deadline, an engine gets only this long to show that it is alive.
SECOND_CHANCE_SECONDS = 4

_DOCKER_SOCKETS = ("/run/docker.sock", "/var/run/docker.sock")
_EVENTS = ["create", "start", "restart", "update", "rename"]


class Engine:
    def __init__(self, files: Files, units: Units) -> None:
        self.files = files
        self.units = units
        # A typed `revert` must reach the engine whose containers the units pinned.
        self.host = (
            os.environ.get("DOCKER_HOST")
            or variable_in(files.read(ENVIRONMENT_FILE), "DOCKER_HOST")
            or f"unix://{_DOCKER_SOCKETS[0]}"
        )
        self.socket = os.path.normpath("/" + self.host.removeprefix("unix://").lstrip("/"))
        is_podman = "podman" in os.path.realpath(self.socket)
        self.name = "Podman" if is_podman else "Docker"
        self.scope_prefix = "libpod-" if is_podman else "docker-"
        self._client: APIClient | None = None
        self._streaming = False
        self._has_missed = self._is_given_up = False

    def begin_pass(self) -> None:
        self._has_missed = self._is_given_up = False

    def list(self, ids: Collection[str] | None = None) -> Sequence[Container]:
        # Ids from an open event stream need no look: they have just shown that it is up.
        with self._calling(look_first=ids is None or not self._streaming) as client:
            found = client.containers(all=True, filters={"id": [*ids]} if ids else None)
        # One that is being created can be listed before it has a name.
        return [_listed(item) for item in found if item.get("Names")]

    def inspect(self, container_id: str) -> Container | None:
        from docker.errors import NotFound

        with self._calling() as client:
            try:
                details = client.inspect_container(container_id)
            except NotFound:
                return None
        if details["State"].get("Status") in ("removing", "dead"):
            return None
        access = container_gpus.read(self.files, details, runs_hooks=self.name == "Podman")
        return _inspected(details, self._cgroup(details), access)

    def pin(self, container_id: str, setting: str, value: CpuSet) -> None:
        option: dict[str, Any] = {"cpuset_cpus" if setting == CPUS else "cpuset_mems": str(value)}
        with self._calling() as client:
            if self.name == "Podman":
                # Podman takes a missing restart policy for "none".
                host = client.inspect_container(container_id)["HostConfig"]
                option["restart_policy"] = host.get("RestartPolicy")
            reply = client.update_container(container_id, **option) or {}
        for warning in reply.get("Warnings") or ():
            if "cpuset" in warning.lower():
                raise Incomplete(f"{self.name} discarded the pin: {warning}")

    def cgroup_driver(self) -> str:
        with self._calling(look_first=True) as client:
            return str(client.info().get("CgroupDriver") or "")

    def events(self) -> Iterator[str]:
        # On a thread of its own, which has no part in a pass's patience.
        with self._connected(look_first=True) as client:
            filters = {"type": ["container"], "event": _EVENTS}
            stream = client.events(decode=True, filters=filters)
            self._streaming = True
            try:
                yield ""
                for event in stream:
                    yield event["Actor"]["ID"]
            finally:
                self._streaming = False
                self._client = None  # it may come back as another version

    def _require_running(self) -> None:
        if not self.host.startswith("unix://"):
            what = f"DOCKER_HOST is {self.host}, but pins are read from this host's kernel"
            raise Incomplete(what, "unset it, or name a unix:// socket")
        if not os.path.exists(self.socket):
            fix = f"start it, or set DOCKER_HOST to its socket in {ENVIRONMENT_FILE}"
            raise Incomplete(f"{self.name} is not running: {self.socket} does not exist", fix)
        if self.socket in _DOCKER_SOCKETS and self.name == "Docker" and self.units.available:
            # Connecting while systemd holds the socket would start Docker.
            service, socket = self.units.show(["docker.service", "docker.socket"]).values()
            if socket.active_state == "active" and service.active_state not in (
                "active",
                "reloading",
            ):
                raise Incomplete("Docker is not running", "`systemctl start docker` starts it")

    @contextmanager
    def _calling(self, look_first: bool = False) -> Iterator["APIClient"]:
        """An engine that hangs costs a pass one deadline, and not one for each container."""
        if self._is_given_up:
            what = f"{self.name} has stopped answering, and is left alone for the rest of this pass"
            raise Incomplete(what)
        had_missed = self._has_missed
        try:
            with self._connected(look_first) as client:
                client.timeout = SECOND_CHANCE_SECONDS if had_missed else DEADLINE_SECONDS
                yield client
        except NoAnswer:
            self._has_missed = True
            # One stuck container must not cost the others their pins, pass after pass.
            self._is_given_up |= had_missed or not self._answers_ping()
            raise

    def _answers_ping(self) -> bool:
        client = self._client
        with suppress(OSError):  # which includes all that the SDK's transport raises
            seconds = SECOND_CHANCE_SECONDS
            return bool(client and client.get(f"{client.base_url}/_ping", timeout=seconds).ok)
        return False

    @contextmanager
    def _connected(self, look_first: bool) -> Iterator["APIClient"]:
        if look_first or not self._client:  # a lost connection may mean that it was stopped
            self._require_running()
        from docker.errors import APIError, DockerException
        from requests import Timeout
        from urllib3.exceptions import HTTPError

        try:
            client = self._client = self._client or self._connect()
            yield client
        except APIError as error:
            raise Incomplete(f"{self.name} answered: {error.explanation or error}") from None
        except Timeout:
            raise NoAnswer(f"{self.name} did not answer in time") from None
        except (DockerException, HTTPError, OSError, ValueError) as error:
            self._client = None
            cause = _root_cause(error)
            fix = "run this with sudo" if cause == os.strerror(errno.EACCES) else ""
            raise Incomplete(f"{self.name} cannot be reached: {cause}", fix) from None

    def _connect(self) -> "APIClient":
        from docker import APIClient

        def client(version: str) -> APIClient:
            api = APIClient(f"unix://{self.socket}", version=version, timeout=DEADLINE_SECONDS)
            api.trust_env = False  # no proxy or netrc has a say over a local socket
            return api

        # The SDK's own negotiation asks /version, for which the engine runs three programs.
        with client("1.44") as probe:
            reply = probe.get(f"{probe.base_url}/_ping", timeout=DEADLINE_SECONDS)
        return client(reply.headers.get("Api-Version", "1.44"))

    def _cgroup(self, details: Mapping[str, Any]) -> str:
        """The container's own cgroup: its first process may have moved to one below."""
        for line in read_text(self.files, f"/proc/{details['State'].get('Pid')}/cgroup").split(
            "\n"
        ):
            parts = line.removeprefix("0::").split("/")
            own = next((n for n, part in enumerate(parts) if details["Id"] in part), None)
            if line.startswith("0::") and own:
                crun_child = self.name == "Podman" and parts[own + 1 : own + 2] == ["container"]
                return "/".join(parts[: own + 1 + crun_child])
        # Where the host's processes can be seen, a missing one has just ended.
        if details["State"].get("Pid") and "init.scope" not in read_text(
            self.files, "/proc/1/cgroup"
        ):
            raise Incomplete(
                "its process cannot be seen from here", "run as root on the host itself"
            )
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
        gpus=access.gpus,
        legacy_gpu=access.is_legacy,
    )


def _root_cause(error: BaseException) -> str:
    while error.__context__:
        error = error.__context__
    return getattr(error, "strerror", None) or str(error)
