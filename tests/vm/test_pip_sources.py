"""`hosttune install` from each thing that pip can be given."""

import pytest

from tests.packages.artifacts import SOURCES, UNITS
from tests.vm.guest import lab
from tests.vm.hosts import capped, config


@pytest.mark.parametrize("source", SOURCES)
def test_its_units_run_and_hold_the_config(guest, source):
    lab("install", SOURCES[source]())
    guest.container("job")
    guest.config(config("[0]", gpus=True))

    guest.hosttune("install")
    assert guest.sh(f"systemctl is-enabled {' '.join(UNITS)}").stdout.split() == ["enabled"] * 4
    running = guest.sh("systemctl is-active hosttune.timer hosttune-daemon.service")
    assert running.stdout.split() == ["active"] * 2
    assert guest.caps() == capped(*range(2, 8))
    assert (guest.container_cpus("job"), guest.gpu(0)) == ("2-7", (400, True))
