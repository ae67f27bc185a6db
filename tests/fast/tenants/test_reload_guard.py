"""Which containers a daemon-reload would put at risk. `install` and the package both ask."""

from dataclasses import replace

import pytest

from hosttune.data.workstation import workstation
from hosttune.machine.recorded import RecordedMachine
from hosttune.tenants.reload_guard import legacy_gpu_containers


@pytest.mark.parametrize(
    ("cgroup", "at_risk"),
    [
        ("system.slice/docker-1f.scope", True),
        ("hosttune.slice/hosttune-ci.slice/docker-1f.scope", True),
        ("machine.slice/libpod-1f.scope", True),
        ("machine.slice/libpod-conmon-1f.scope", False),
        ("system.slice/docker-compose@web.service", False),
        ("system.slice/cron.service", False),
    ],
)
def test_with_the_engine_away_any_running_container_counts(cgroup, at_risk):
    files = {path: text for path, text in workstation().files.items() if "docker-" not in path}
    files[f"/sys/fs/cgroup/{cgroup}/cgroup.procs"] = "1234\n"
    machine = RecordedMachine(replace(workstation(), files=files, containers=None), lambda _: None)
    assert bool(legacy_gpu_containers(machine)) == at_risk
