"""Docker's HTTP API on a Unix socket.

Each call has a connection of its own, so threads can share one Api.
A call raises ErrorReply, TimeoutError, or one of BROKEN.
"""

import json
import re
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any
from urllib.parse import quote, urlencode

from hosttune.errors import Incomplete

BROKEN = (HTTPException, OSError, ValueError)

_ASSUMED_VERSION = "1.44"
_FIRST_SAFE_PODMAN = [5, 4]


class ErrorReply(Exception):
    def __init__(self, status: int, explanation: str) -> None:
        super().__init__(explanation)
        self.is_not_found = status == 404


class Api:
    def __init__(self, socket_path: str, seconds: float) -> None:
        """Takes Docker's own version of the API: no fixed one suits every release."""
        self.socket_path = socket_path
        # /version tells it too, but Docker runs three programs to answer that.
        with self._request("/_ping", seconds) as response:
            self.version = response.getheader("Api-Version", _ASSUMED_VERSION)
            self.podman_version = response.getheader("Libpod-Api-Version", "")

    def answers_ping(self, seconds: float) -> bool:
        with suppress(*BROKEN), self._request("/_ping", seconds) as response:
            return response.status == 200
        return False

    def get(self, path: str, seconds: float, query: Mapping[str, object] | None = None) -> Any:
        with self._request(self._target(path, query), seconds) as response:
            return json.loads(_accepted(response).read())

    def post(self, path: str, seconds: float, body: Mapping[str, object]) -> Any:
        """hosttune posts only updates. An old Podman is sent none, and Incomplete is raised."""
        release = [*map(int, re.findall("[0-9]{1,9}", self.podman_version)[:2])]
        if release and release < _FIRST_SAFE_PODMAN:
            raise Incomplete(
                f"Podman {self.podman_version} cannot pin a container and keep its other limits",
                "use Podman 5.4 or later, or start the container in its lane's slice",
            )
        with self._request(self._target(path), seconds, json.dumps(body).encode()) as response:
            return json.loads(_accepted(response).read() or "null")

    @contextmanager
    def stream(self, path: str, query: Mapping[str, object]) -> Iterator[Iterator[Any]]:
        """Lines of JSON. There is no deadline, since Docker may have no news for days."""
        with self._request(self._target(path, query), None) as response:
            yield (json.loads(line) for line in _accepted(response) if line.strip())

    def _target(self, path: str, query: Mapping[str, object] | None = None) -> str:
        target = f"/v{self.version}{quote(path)}"
        values = {name: json.dumps(value) for name, value in (query or {}).items()}
        return f"{target}?{urlencode(values)}" if values else target

    @contextmanager
    def _request(
        self, target: str, seconds: float | None, body: bytes | None = None
    ) -> Iterator[HTTPResponse]:
        with closing(_Connection(self.socket_path, seconds)) as connection:
            if body is None:
                connection.request("GET", target)
            else:
                connection.request("POST", target, body, {"Content-Type": "application/json"})
            with connection.getresponse() as response:
                yield response


def _accepted(response: HTTPResponse) -> HTTPResponse:
    if response.status < 300:
        return response
    explanation = response.read().decode(errors="replace").strip()
    with suppress(ValueError, LookupError, TypeError):
        explanation = json.loads(explanation)["message"]
    raise ErrorReply(response.status, explanation or f"{response.status} {response.reason}")


class _Connection(HTTPConnection):
    def __init__(self, socket_path: str, seconds: float | None) -> None:
        super().__init__("localhost")
        self.socket_path, self.seconds = socket_path, seconds

    def connect(self) -> None:
        self.sock = _DeadlineSocket(self.seconds)
        try:
            self.sock.connect(self.socket_path)
        except BlockingIOError:  # Docker's queue of connections is full
            raise TimeoutError from None


class _DeadlineSocket(socket.socket):
    """A plain timeout starts again with each read, so a reply that trickles would never miss it."""

    def __init__(self, seconds: float | None) -> None:
        super().__init__(socket.AF_UNIX)
        self.deadline = None if seconds is None else time.monotonic() + seconds
        self.settimeout(seconds)

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        if self.deadline is not None:
            if (seconds_left := self.deadline - time.monotonic()) <= 0:
                raise TimeoutError
            self.settimeout(seconds_left)
        return super().recv_into(*arguments, **options)
