"""A kill in a lane with a ceiling reaches the log, the history and the metrics, once."""

import time

import pytest

from hosttune.machine.recorded import NoJournal
from tests.fast.passes.test_metrics import figures

SLICE = "/hosttune.slice/hosttune-ci.slice"
BUILDER = "buildx_buildkit_ci0"
AT_CEILING, HOST_IS_FULL = "Memory cgroup out of memory", "Out of memory"


class Kernel:
    def __init__(self, box):
        self.box, self.log, self.counts, self.entries = box, [], {}, []

    def kill(self, cgroup, reason=AT_CEILING, has_report=True):
        report = (
            "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=x,mems_allowed=0,"
            f"oom_memcg={SLICE},task_memcg={cgroup},task=cc1 (x),pid=42,uid=0"
        )
        killed = f"{reason}: Killed process 42 (cc1 (x)) total-vm:9kB, anon-rss:8kB, UID:0"
        self.log += ((time.time(), line) for line in [report] * has_report + [killed])
        counted = SLICE if cgroup.startswith(SLICE) else cgroup
        for path in ("/proc/vmstat", f"/sys/fs/cgroup{counted}/memory.events"):
            self.counts[path] = self.counts.get(path, 0) + 1
        self.box.put({path: f"oom 9\noom_kill {n}\n" for path, n in self.counts.items()})


@pytest.fixture
def kernel(box, monkeypatch):
    kernel = Kernel(box)
    monkeypatch.setattr(NoJournal, "kernel_log", lambda _: kernel.log)
    monkeypatch.setattr(NoJournal, "send", lambda _, fields: kernel.entries.append(fields))
    box.start("job", cgroup_parent="hosttune-ci.slice")
    box.config(
        "metrics: true\nlanes: {ci: {cores: rest, memory_max: 8 GiB, containers: ['buildx_*']}}"
    )
    kernel.kill(f"{SLICE}/earlier.scope")
    assert not any("killed" in line for line in box.apply())
    assert kills(box) == 0
    return kernel


def kills(box):
    return figures(box)["hosttune_lane_memory_kills_total", "ci"]


@pytest.mark.parametrize("name", ["job", BUILDER])
def test_the_victim_is_named_even_if_it_is_gone(box, kernel, name):
    kernel.kill(f"{box.container(name).cgroup}/init")
    box.remove(name)
    said = f"container {name}: the kernel killed cc1 (x) (pid 42) at a memory ceiling (lane ci)"
    assert box.apply() == [said]
    fields = [kernel.entries[-1][f"HOSTTUNE_{n}"] for n in ("KIND", "SETTING", "TARGET", "LANE")]
    assert fields == ["memory", "kill", name, "ci"]
    assert (box.apply(), kills(box)) == ([], 1)


def test_a_job_that_no_pass_saw_goes_by_its_cgroup_and_a_stranger_does_not_count(box, kernel):
    box.run("pause", "1h")
    kernel.kill(f"{SLICE}/docker-{'ab' * 32}.scope")
    kernel.kill("/system.slice/nginx.service")
    kernel.kill(f"{SLICE}/build.service", HOST_IS_FULL)
    first, second = (line for line in box.apply() if "killed" in line)
    assert first.startswith("container abababababab: ")
    assert second.startswith("unit build.service: ") and "as the host ran out of memory" in second
    assert kills(box) == 2


def test_kills_that_the_kernel_does_not_report_are_still_counted(box, kernel):
    for _ in range(3):
        kernel.kill(box.container("job").cgroup, has_report=False)
    said = "unit hosttune-ci.slice: the kernel killed 3 processes for lack of memory (lane ci)"
    assert (box.apply(), kills(box)) == ([said], 3)


def test_the_count_outlasts_a_reboot_and_the_kernels_own_starts_again(box, kernel):
    kernel.kill(box.container("job").cgroup)
    box.apply()
    box.new_boot()
    box.put(dict.fromkeys(kernel.counts))
    kernel.counts.clear()
    box.apply()
    kernel.kill(box.container("job").cgroup)
    assert (len(box.apply()), kills(box)) == (1, 2)
