"""The contract suite on the real kernel, and on a snapshot of it taken just before."""

import json
from pathlib import Path

import pytest

from hosttune.machine.recorded import RecordedMachine
from hosttune.machine.recorded.format import load_recording
from tests import contract
from tests.vm.drivers import ACPI, EPP, PASSIVE, needs_amd_modes, needs_firmware
from tests.vm.guest import EMPTIES_CPUSETS
from tests.vm.hosts import PYTHON


def both_machines_agree(guest, tmp_path, *suites):
    snapshot = guest.hosttune("snapshot", "-o", "-").stdout
    (tmp_path / "lab.json").write_text(snapshot)
    program = Path(contract.__file__).read_text()
    live = json.loads(guest.sh(f"{PYTHON} - {' '.join(suites)}", input=program).stdout)
    recorded = contract.play(RecordedMachine(load_recording(str(tmp_path / "lab.json"))), *suites)
    assert live == contract.expected(*suites)
    assert recorded == live
    return snapshot


def test_caps_preferences_tenants_and_gpus(guest, tmp_path):
    labels = ["--label=token=hunter2", "--label=com.docker.compose.project=prod"]
    guest.container(
        "plain", "--env=PASSWORD=hunter2", *labels, command=["sh", "-c", "sleep inf # hunter2"]
    )
    guest.container("member", f"--cgroup-parent={contract.SLICE}")
    guest.sh("docker create --name stopped --network host busybox true")
    guest.service(contract.SERVICE)
    release = "pin-empties" if EMPTIES_CPUSETS else "pin-stays"
    snapshot = both_machines_agree(guest, tmp_path, "range", "preferences", "tenants", release)
    assert "hunter2" not in snapshot
    assert '"com.docker.compose.project": "prod"' in snapshot


def test_a_frequency_table(guest, tmp_path):
    guest.sh("labdriver labfreq stepped=1 span=2")
    both_machines_agree(guest, tmp_path, "table", "governors")


@needs_firmware
@pytest.mark.parametrize(
    ("driver", "caps", "modes"),
    [
        pytest.param(EPP, "range", "preferences", marks=needs_amd_modes),
        pytest.param(PASSIVE, "range", "governors", marks=needs_amd_modes),
        (ACPI, "table-below-peak", "governors"),
    ],
)
def test_a_vendors_driver(guest, tmp_path, driver, caps, modes):
    guest.sh(f"labdriver {driver}")
    assert f'"{driver}\\n"' in both_machines_agree(guest, tmp_path, caps, modes)
