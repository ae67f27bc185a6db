"""The fast suite works on recordings and servers of its own. It cannot reach the live host."""

import subprocess
import sys
import tempfile

import pytest
from hypothesis import settings

from tests.engine_server import EngineServer
from tests.fast.box import CAPTURES, Box, cli
from tests.fast.guard import keep_off_the_host

OWN_VARIABLES = ("HOSTTUNE_CONFIG", "DOCKER_HOST", "NO_COLOR")
SERVICE_VARIABLES = ("JOURNAL_STREAM", "NOTIFY_SOCKET", "INVOCATION_ID")
USER_VARIABLES = ("SUDO_USER", "DOAS_USER", "PKEXEC_UID")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

sys.addaudithook(keep_off_the_host)


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in (*OWN_VARIABLES, *SERVICE_VARIABLES, *USER_VARIABLES):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def box(tmp_path):
    """The reference workstation with the reference config, not yet applied."""
    return Box(tmp_path)


@pytest.fixture
def server(monkeypatch):
    """A stand-in for Docker, which DOCKER_HOST names."""
    with tempfile.TemporaryDirectory() as folder:
        server = EngineServer(f"{folder}/engine.sock")
        monkeypatch.setenv("DOCKER_HOST", server.host)
        yield server
        server.close()


@pytest.fixture(scope="session")
def capture_recordings(tmp_path_factory):
    recordings = {}

    def recording(name):
        if not CAPTURES.is_dir():
            pytest.skip("the captures of real machines are not beside this checkout")
        if name not in recordings:
            folder = tmp_path_factory.mktemp(name)
            unread = (
                "memory[0-9]*",
                "cpuidle",
                "power",
                "thermal_throttle",
                "hotplug",
                "index[012]/[!l]*",
            )
            options = [f"--exclude={pattern}" for pattern in unread]
            archive = CAPTURES / f"{name}.tar.gz"
            subprocess.run(["tar", "-xzf", archive, "-C", folder, *options], check=True)
            root = next(folder.glob("sys"), None) or next(folder.glob("*/sys"))
            result = cli("snapshot", "--sysroot", root.parent, "-o", folder / "box.json")
            assert result.exit_code == 0, result.stderr
            recordings[name] = folder / "box.json"
        return recordings[name]

    return recording


@pytest.fixture
def capture(capture_recordings, tmp_path):
    """capture(name) is a Box that holds a snapshot of that real machine."""
    return lambda name: Box(tmp_path, capture_recordings(name))
