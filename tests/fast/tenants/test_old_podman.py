"""Before 5.4, Podman's update resets the limits that it does not name."""

import pytest

from hosttune.passes.apply import apply
from hosttune.passes.request import Request
from tests.engine_server import Handler


@pytest.mark.parametrize(
    ("version", "is_safe"),
    [("4.9.3", False), ("5.3.2", False), ("5.4.0-dev", True), ("5.10.1", True), ("6.0.0", True)],
)
def test_an_old_podman_gets_no_update(box, server, monkeypatch, version, is_safe):
    def end_headers(handler, real=Handler.end_headers):
        handler.send_header("Libpod-Api-Version", version)
        real(handler)

    monkeypatch.setattr(Handler, "end_headers", end_headers)
    server.add("forgejo-runner")
    request = Request(str(box.config_path))
    errors = apply(box.machine_with_live_engine(), request, lambda *_: None).errors
    assert server.updates == ([{"CpusetCpus": "4-15,20-31"}] if is_safe else [])
    assert any("use Podman 5.4 or later" in error for error in errors) != is_safe
