"""The lane key `memory_max`."""

import pytest

from hosttune.machine.cgroups import CONTROLLERS
from tests.fast.box import cli
from tests.fast.passes.test_metrics import figures

GIB = 1 << 30
SLICE = "hosttune-ci.slice"
CGROUP = f"/sys/fs/cgroup/hosttune.slice/{SLICE}"


def set_ceiling(box, size, more=""):
    box.config(f"metrics: true\nlanes: {{ci: {{cores: rest, memory_max: {size}, {more}}}}}")


def use(box, total, cached=0):
    box.start("job", cgroup_parent=SLICE)
    statistics = f"anon 5\nfile 7\ninactive_file {cached}\nactive_file 0\n"
    files = {"max": "max", "current": total, "stat": statistics}
    box.put({f"{CGROUP}/memory.{name}": text for name, text in files.items()})


@pytest.mark.parametrize("typed", ["32 GiB", "32gib", "32G", "32  Gi", "32768 MiB", "32.0 GIB"])
def test_it_is_set_healed_and_released(box, typed):
    use(box, GIB)
    set_ceiling(box, typed)
    assert f"unit {SLICE}: memory_max none -> 32 GiB (lane ci, config)" in box.apply()
    assert box.machine().files.read(f"{CGROUP}/memory.max") == f"{32 * GIB}\n"
    assert box.apply() == []
    assert box.json("status")["lanes"][0]["memory_max_bytes"] == 32 * GIB
    assert figures(box)["hosttune_lane_memory_max_bytes", "ci"] == 32 * GIB
    box.put({f"{CGROUP}/memory.max": "max"})
    assert box.apply() == [f"unit {SLICE}: memory_max none -> 32 GiB (lane ci, drift)"]
    set_ceiling(box, "none")
    assert box.apply() == [f"unit {SLICE}: memory_max 32 GiB -> none (lane ci, config)"]
    assert box.unit(SLICE).memory_max == 0


@pytest.mark.parametrize(
    ("typed", "cause"),
    [("32", "no unit"), ("50%", "not a number"), ("1 MiB", "not between"), ("'3,5 GB'", "comma")],
)
def test_a_wrong_size_is_refused(box, typed, cause):
    set_ceiling(box, typed)
    (line,) = box.apply(code=2)
    assert "lanes.ci.memory_max" in line and cause in line


def test_a_ceiling_below_present_use_waits_but_cached_files_do_not_count(box):
    use(box, 8 * GIB, cached=3 * GIB)
    set_ceiling(box, "4 GiB")
    assert "deferred: the slice uses 5 GiB now" in box.apply(code=3)[-1]
    assert box.unit(SLICE).memory_max == 0
    use(box, 8 * GIB, cached=5 * GIB)
    assert f"unit {SLICE}: memory_max none -> 4 GiB (lane ci, config)" in box.apply()
    assert box.unit(SLICE).memory_max == 4 * GIB


def test_only_the_slab_that_the_kernel_can_reclaim_does_not_count(box):
    use(box, 9 * GIB)
    sizes = {"active_file": 1, "slab_reclaimable": 3, "slab_unreclaimable": 2, "slab": 5}
    box.put({f"{CGROUP}/memory.stat": "".join(f"{k} {n * GIB}\n" for k, n in sizes.items())})
    set_ceiling(box, "4 GiB")
    assert "deferred: the slice uses 5 GiB now" in box.apply(code=3)[-1]
    set_ceiling(box, "6 GiB")
    box.apply()
    assert box.unit(SLICE).memory_max == 6 * GIB


def test_what_it_cannot_limit_is_said_once(box):
    use(box, GIB)
    box.put({"/proc/meminfo": "MemTotal:       16777216 kB\n"})
    set_ceiling(box, "32 GiB", "containers: [forgejo-runner, job], units: [nginx.service]")
    (note,) = (line for line in box.apply() if "is not shared" in line)
    assert "unit nginx.service, container forgejo-runner: each" in note
    assert "the host has only 16 GiB" in note
    assert box.apply() == []
    assert note in box.json("check")["notes"]
    assert "# memory_max: 8 GiB" in cli("init", "--machine", box.path).stdout


def test_revert_lifts_it_from_former_slices_too_even_without_a_ledger(box):
    use(box, GIB, cached=GIB)
    box.config("lanes: {builds: {cores: rest, memory_max: 2 GiB, former_names: [ci]}}")
    box.apply()
    names = (SLICE, "hosttune-builds.slice")
    assert [box.unit(name).memory_max for name in names] == [2 * GIB] * 2
    box.put({"/var/lib/hosttune/ledger.json": None})
    box.run("revert")
    assert [box.unit(name).memory_max for name in names] == [0, 0]


def test_a_kernel_without_the_controller_is_an_error(box):
    box.put({CONTROLLERS: "cpuset\n"})
    set_ceiling(box, "2 GiB")
    assert "needs the memory controller" in box.apply(code=3)[-1]
