"""What CI does to production's memory and disk in the guest, without a setting and with it."""

import json
import shlex

from tests.vm.hosts import apply
from tests.vm.scarcity import (
    APART,
    MIB,
    SHARED,
    disk,
    little_memory,
    python,
    swap,
    two_file_systems,
)

CI, PROTECTED = "hosttune-ci.slice", "hosttune-protected.slice"
FOLDER = "/var/tmp/lab-files"
MODEL_MIB, CEILING_MIB = 150, 96
DISK_RATE, LIMITS = 20, (8, 2)  # in MB/s
SECONDS = 15

CACHED = """
import ctypes, mmap, os, sys
for path in sys.argv[1:]:
    view = mmap.mmap(os.open(path, os.O_RDWR), 0)
    pages = ctypes.create_string_buffer(len(view) // mmap.PAGESIZE)
    start = ctypes.byref(ctypes.c_char.from_buffer(view))
    assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(view)), pages) == 0
    print(100 * (1 - pages.raw.count(0) / len(pages)))
"""
# Production asks the disk for one block at a time, and rests between two.
PROBE = """
import json, mmap, os, sys, time
action, path, seconds = sys.argv[1:]
cgroup = "/sys/fs/cgroup" + open("/proc/self/cgroup").read().strip()[3:]
def counters():
    stalled = int(open(cgroup + "/io.pressure").readline().split("=")[-1]) / 1e6
    written = int(open("/sys/block/labdisk/stat").read().split()[6]) * 512
    return time.monotonic(), stalled, written
flags = os.O_DIRECT if action == "read" else os.O_WRONLY | os.O_CREAT | os.O_APPEND
file, block, waits, before = os.open(path, flags), mmap.mmap(-1, 4096), [], counters()
while (start := time.monotonic()) < before[0] + int(seconds):
    if action == "read":
        os.preadv(file, [block], 0)
    else:
        os.write(file, block)
        os.fsync(file)
    waits.append(time.monotonic() - start)
    time.sleep(0.05)
wall, stalled, written = (b - a for a, b in zip(before, counters()))
print(json.dumps({"stall": 100 * stalled / wall, "rate": written / wall / 1e6,
                  "mean": 1000 * sum(waits) / len(waits), "worst": 1000 * max(waits)}))
"""


def configure(guest, protected="", ci=""):
    guest.config(
        f"version: 1\nlanes:\n  protected: {{cores: [0], containers: [web], {protected}}}\n"
        f"  ci: {{cores: rest, containers: ['buildx_buildkit_*'], {ci}}}\n"
    )
    apply(guest)


def cached_model(figures, guest):
    """Production and CI each run half in their lane's slice, and half in system.slice."""
    for name in ("web", "buildx_buildkit_0"):
        guest.container(name, f"--volume={FOLDER}:{FOLDER}")
    guest.service("lab-db.service", f"Slice={PROTECTED}")
    models = [f"{FOLDER}/model-{n}" for n in (1, 2)]

    def kept(setting, left):
        read = "dd of=/dev/null bs=1M if="
        # A hole fills the page cache as any other file does, and needs no disk.
        guest.sh(
            f"cd {FOLDER}; rm -f model-? cache-?; truncate -s {MODEL_MIB}M model-1 model-2\n"
            f"truncate -s {left * 3 // 2} cache-1 cache-2\n"
            f"docker exec web {read}{models[0]}\n"
            f"systemd-run -qP --slice {PROTECTED} {read}{models[1]}"
        )
        configure(guest, protected=setting)
        assert guest.sh(python(CACHED, *models)).stdout.split() == ["100.0"] * 2
        guest.sh(
            f"docker exec buildx_buildkit_0 {read}{FOLDER}/cache-1 &\n"
            f"systemd-run -qP --slice {CI} {read}{FOLDER}/cache-2; wait $!",
            timeout=600,
        )
        return [*map(float, guest.sh(python(CACHED, *models)).stdout.split())]

    try:
        with little_memory(guest) as left:
            without = kept("", left)
            reserved = kept(f"memory_reserved: {2 * MODEL_MIB + 50} MiB", left)
    finally:
        guest.hosttune("revert")
        guest.sh(f"rm -r {FOLDER}")
    detail = f"kept outside and in the slice: {reserved}; without: {without}; RAM {left // MIB} MiB"
    figures.add(
        "production's cached model that CI pushes out, in %", 100 - min(reserved), 5, detail
    )


def runaway_job(figures, guest):
    allocate = f"dd if=/dev/zero of=/dev/null bs={2 * CEILING_MIB}M count=1"
    holding = ["sh", "-c", f"dd if=/dev/zero bs={3 * CEILING_MIB}M count=1 | sleep inf"]
    guest.container("web", command=holding)
    guest.container("buildx_buildkit_0")
    guest.container("neighbour", f"--cgroup-parent={CI}")
    jobs = (
        f"docker run --rm --network host --cgroup-parent {CI} busybox {allocate}",
        f"docker exec buildx_buildkit_0 {allocate}",
    )

    def killed():
        """How many of the two jobs, and how many other processes."""
        count = "grep oom_kill /proc/vmstat"
        before = int(guest.sh(count).stdout.split()[1])
        own = [guest.sh(job, check=False).returncode for job in jobs].count(137)
        return own, int(guest.sh(count).stdout.split()[1]) - before - own

    with swap(guest):
        configure(guest)
        without = killed()
        configure(guest, ci=f"memory_max: {CEILING_MIB} MiB")
        own, others = killed()
        guest.sh("docker rm --force web")
    detail = f"without the ceiling: {2 - without[0]}"
    figures.add("of two jobs at twice the ceiling, ran to their end", 2 - own, 0, detail)
    figures.add("other processes that were killed", others, 0)


def slow_disk(figures, guest):
    def probe(action, path):
        return f"systemd-run -qP --slice {PROTECTED} {python(PROBE, action, path, SECONDS)}"

    def beside_a_writer(limit):
        """Production's reads, then its fsyncs on CI's file system, and on one of its own."""
        configure(guest, ci=f"disk_max: {{write: {limit} MB/s}}" if limit else "")
        writer = shlex.split(f"dd if=/dev/zero of={SHARED}/build bs=1M")
        guest.service("lab-writer.service", f"Slice={CI}", command=writer)
        try:
            lines = guest.sh(
                f"sleep 5; {probe('read', f'{APART}/table')}\n"
                f"{probe('fsync', f'{APART}/log')} >/tmp/apart &\n"
                f"{probe('fsync', f'{SHARED}/log')}; wait $!; cat /tmp/apart",
                timeout=400,
            ).stdout.splitlines()
        finally:
            configure(guest)
            guest.sh(f"systemctl stop lab-writer.service; rm {SHARED}/build; sync")
        read, shared, apart = map(json.loads, lines)
        fsyncs = (
            f"{each['mean']:.0f} ms, at worst {each['worst']:.0f}" for each in (shared, apart)
        )
        print(
            f"limit {limit or 'none'}: CI writes {read['rate']:.2f} MB/s, and production's reads "
            f"stall {read['stall']:.1f}%; its fsync on CI's ext4, and on its own: "
            + "; ".join(fsyncs),
            flush=True,
        )
        return read

    with disk(guest, DISK_RATE), two_file_systems(guest):
        guest.sh(f"dd if=/dev/zero of={APART}/table bs=4K count=1 conv=fsync")
        # As on a real host, the dirty pages take the disk a few seconds to write.
        guest.sh(f"sysctl -q vm.dirty_bytes={64 * MIB} vm.dirty_background_bytes={16 * MIB}")
        try:
            without, *_, limited = map(beside_a_writer, (None, *LIMITS))
        finally:
            guest.sh("sysctl -q vm.dirty_ratio=20 vm.dirty_background_ratio=10")
    off = 100 * abs(limited["rate"] / LIMITS[-1] - 1)
    figures.add("CI's rate off its limit, in %", off, 10)
    figures.add("production's I/O stall / with no limit", limited["stall"] / without["stall"], 0.25)
