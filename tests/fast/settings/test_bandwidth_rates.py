"""Under `mba_MBps`, older kernels round a rate up, and then cut it to 32 bits."""

import pytest

from hosttune.machine.resctrl import UNLIMITED_MIB
from hosttune.machine.sysfs import RELEASE
from tests.fast.resctrl_hosts import CacheBox

OLD, NEW = "6.2.0-39-generic", "6.12.0"
GROUP = "hosttune-ci"


@pytest.fixture(params=[OLD, NEW])
def box(tmp_path, request):
    box = CacheBox(tmp_path)
    box.mount("mba_MBps")
    box.put({RELEASE: request.param})
    box.apply()
    return box


def rates(box):
    cells = box.groups()[GROUP][-1].removeprefix("MB:").split(";")
    return [int(cell.partition("=")[2]) for cell in cells]


def settle(box, **keys):
    box.limit(keys)
    lines = box.apply()
    assert box.apply() == []
    return "\n".join(lines)


def test_the_recording_rounds_as_its_kernel_does(box):
    box.tool("make_group", GROUP)
    box.tool("write", GROUP, "schemata", f"MB:0=1001;1={UNLIMITED_MIB}")
    is_old = box.recording().files[RELEASE] == OLD
    assert rates(box) == ([1010, 4] if is_old else [1001, UNLIMITED_MIB])


def test_a_rate_comes_and_goes_beside_a_ceiling_on_the_cache(box):
    assert "max_bandwidth" not in settle(box, max_cache="50%")
    assert rates(box) == [UNLIMITED_MIB] * 2
    assert "is rounded down to" in settle(box, max_cache="50%", max_bandwidth="10 GB/s")
    assert rates(box) == [9530] * 2
    assert "-> none" in settle(box, max_cache="50%")
    assert rates(box) == [UNLIMITED_MIB - 5] * 2


def test_only_the_rate_that_is_wrong_is_healed(box):
    settle(box, max_cache="50%")
    box.put_resctrl({f"{GROUP}/schemata": f"L3:0=1f;1=1f\nMB:0=4;1={UNLIMITED_MIB}"})
    assert "drift" in settle(box, max_cache="50%")
    assert rates(box) == [UNLIMITED_MIB - 5, UNLIMITED_MIB]


def test_the_default_groups_rate_is_rounded_down_too(box):
    box.put_resctrl({"schemata": "L3:0=7ff;1=7ff\nMB:0=5005;1=5005"})
    assert "max_bandwidth" not in settle(box, max_cache="50%")
    assert rates(box) == [5000] * 2
