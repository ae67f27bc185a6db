"""What CI does to production's memory and disk in the guest, without a setting and with it."""

import json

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
DISK_RATE, LIMITS = 20, (10, 2)  # in MB/s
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
# Production reads a block, commits one, and rests. A fixed rest would fall in step with the disk.
PROBE = """
import json, mmap, os, random, sys, time
folder, seconds = sys.argv[1:]
cgroup = "/sys/fs/cgroup" + open("/proc/self/cgroup").read().strip()[3:]
def counters():
    stalled = int(open(cgroup + "/io.pressure").readline().split("=")[-1]) / 1e6
    written = int(open("/sys/block/labdisk/stat").read().split()[6]) * 512
    return time.monotonic(), stalled, written
if folder:
    table, log = os.open(folder + "/table", os.O_DIRECT), open(folder + "/log", "ab", 0)
block, waits, dice, before = mmap.mmap(-1, 4096), [], random.Random(1), counters()
while (start := time.monotonic()) < before[0] + int(seconds):
    if folder:
        os.preadv(table, [block], 0)
        log.write(block)
        os.fsync(log.fileno())
    waits.append(time.monotonic() - start)
    time.sleep(dice.uniform(0, 0.2))
wall, stalled, written = (b - a for a, b in zip(before, counters()))
print(json.dumps({"stall": 100 * stalled / wall, "rate": written / wall / 1e6,
                  "mean": 1000 * sum(waits) / len(waits), "worst": 1000 * max(waits)}))
"""
REPLACE = """
import itertools, os
for n in itertools.count():
    with open("draft", "wb") as file:
        file.write(bytes(200_000))
    os.rename("draft", str(divmod(n, 500)[1]))
"""
LARGE_FILE = ("sh", "-c", "while :; do dd if=/dev/zero of=large bs=1M count=1000; done")
SMALL_FILES = ("python3", "-IS", "-c", REPLACE)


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
    def probe(*arguments):
        return f"systemd-run -qP --slice {PROTECTED} {python(PROBE, *arguments)}"

    def beside(writer, limit, script):
        configure(guest, ci=f"disk_max: {{write: {limit} MB/s}}" if limit else "")
        guest.sh(f"mkdir {SHARED}/build")
        guest.service(
            "lab-writer", f"Slice={CI}", f"WorkingDirectory={SHARED}/build", command=writer
        )
        try:
            return [
                *map(json.loads, guest.sh(f"sleep 4; {script}", timeout=400).stdout.splitlines())
            ]
        finally:
            configure(guest)
            guest.sh(f"systemctl stop lab-writer; rm -r {SHARED}/build; sync")

    def database(limit):
        """First beside production, on a file system of its own, and then CI alone."""
        script = f"{probe(APART, 2 * SECONDS)}; {probe('', SECONDS)}"
        production, alone = beside(LARGE_FILE, limit, script)
        return production["stall"], alone["rate"]

    def commits(writer, limit):
        script = (
            f"{probe(APART, SECONDS)} >/tmp/own & {probe(SHARED, SECONDS)}; wait $!; cat /tmp/own"
        )
        waits = (
            f"{each['mean']:.0f} ms, at worst {each['worst']:.0f}"
            for each in beside(writer, limit, script)
        )
        return "; ".join(waits)

    with disk(guest, DISK_RATE), two_file_systems(guest):
        for folder in (SHARED, APART):
            guest.sh(f"dd if=/dev/zero of={folder}/table bs=4K count=1 conv=fsync")
        # As on a real host, the dirty pages take the disk a few seconds to write.
        guest.sh(f"sysctl -q vm.dirty_bytes={64 * MIB} vm.dirty_background_bytes={16 * MIB}")
        try:
            runs = {limit: database(limit) for limit in (None, *LIMITS)}
            for name, writer in {"a large file": LARGE_FILE, "small files": SMALL_FILES}.items():
                for limit in (None, LIMITS[-1]):
                    waits = commits(writer, limit)
                    print(f"CI writes {name}, limit {limit}: a commit on its ext4; apart: {waits}")
        finally:
            guest.sh("sysctl -q vm.dirty_ratio=20 vm.dirty_background_ratio=10")
    for limit, (stall, rate) in runs.items():
        print(f"limit {limit}: CI writes {rate:.2f} MB/s, and production stalls {stall:.1f}%")
    stall, rate = runs[LIMITS[-1]]
    figures.add("CI's rate off its limit, in %", 100 * abs(rate / LIMITS[-1] - 1), 10)
    figures.add("production's I/O stall / with no limit", stall / runs[None][0], 0.25)
