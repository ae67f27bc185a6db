"""The size and the speed of the week of samples: `python -m tests.bench.week`.

A simulated host has 100 busy tenants in three lanes, and two GPUs. Every figure is random, every
lane stalls all week, and the CI lane gets a new container in most samples.
"""

import compileall
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hosttune.advice.measure.accounts import Gain
from hosttune.advice.measure.loads import divided
from hosttune.advice.measure.model import CONTAINER, Load, Owner
from hosttune.cpuset import CpuSet
from hosttune.data.workstation import workstation
from hosttune.layout.model import Lane
from hosttune.machine.disk_stacks import Traffic
from hosttune.machine.instruments import GpuUsage
from hosttune.machine.live import week_child
from hosttune.machine.live.week_writer import WeekWriter
from hosttune.machine.recorded import RecordedMachine
from hosttune.machine.recorded.format import save_recording
from hosttune.usage import week
from hosttune.usage.period import LanePeriod, Period, TenantPeriod
from hosttune.usage.week_rows import sample_of
from tests.bench.figures import Figures

TENANTS, SECONDS, HOUR, DAYS, RUNS = 100, 30, 120, 8, 3
CORES = {"protected": "0-3", "web": "4-7", "ci": "8-15"}
CPUS = {"protected": "0-3,16-19", "web": "4-7,20-23", "ci": "8-15,24-31"}
WINDOWS = {"an hour": "-1h", "a day": "-1d", "the week": "-7d"}
# The command line on a recording, and on a root that has no journal.
SUBJECT = """
import functools, sys
from hosttune.cli import main, measure, options
folder = sys.argv[1]
measure.open_machine = lambda _: options.open_machine(f"{folder}/box.json")
measure.WeekReader = functools.partial(measure.WeekReader, f"{folder}/usage.db")
measure.Journalctl = functools.partial(measure.Journalctl, folder)
main.cli(["measure", "-c", f"{folder}/hosttune.yaml", *sys.argv[2:]])
"""


def period(dice, number):
    owners, loads, tenants = {}, {}, {}
    for n in range(TENANTS):
        lane = [*CPUS][min(2, n // 20)]
        name = f"FORGEJO-ACTIONS-TASK-{n}-{(number + n) // 72}" if lane == "ci" else f"{lane}-{n}"
        cgroup = f"/system.slice/docker-{dice.getrandbits(256):064x}.scope"
        owners[cgroup] = Owner(name, CONTAINER, lane)
        disks = {f"nvme{d}n1": Traffic(*dice.sample(range(10**8), 2)) for d in range(2)}
        waits = (dice.uniform(0, 5), dice.uniform(0, 9))
        loads[cgroup] = Load(*waits, dice.randrange(1 << 30), 0, disks=disks)
        gain = Gain(dice.uniform(0, 10), 0.0, dice.uniform(0, 9), 0.0)
        tenants[owners[cgroup]] = TenantPeriod(cgroup, gain)
    lanes = {}
    for name, cpus in CPUS.items():
        lane = Lane(name, CpuSet.parse(cpus), cores=CpuSet.parse(CORES[name]))
        used, khz = dice.uniform(0, SECONDS * len(lane.cpus)), dice.randrange(3 * 10**6, 5 * 10**6)
        lanes[name] = LanePeriod(lane, used, used, dice.uniform(0, 9), khz, 4_500_000)
    name = "NVIDIA RTX PRO 6000 Blackwell Workstation Edition"
    cards = [GpuUsage(n, "", name, 90, 380, 2500, 61, limit_watts=400) for n in range(2)]
    load, used = divided(0, SECONDS, loads, owners, {}, CPUS), sum(ln.used for ln in lanes.values())
    return Period(load, True, used, 4_500_000, lanes, 0.0, tenants, {}, 70, 200, cards)


def at(sample, end, hour):
    """The same figures at another time, for other jobs."""
    host, lanes, tenants, cards = sample
    renamed = [
        (who | {"name": f"{who['name']}-{hour}"} if who["lane"] == "ci" else who, use)
        for who, use in tenants
    ]
    return host | {"time": end + 0.25}, lanes, renamed, cards


def fill(path, samples, now):
    """Over a week, so that the oldest are dropped. Returns the largest size that the file had."""
    largest, hours = 0, DAYS * 24
    for hour in range(hours):
        start = now - (hours - hour) * 3600
        batch = [at(each, start + (n + 1) * SECONDS, hour) for n, each in enumerate(samples)]
        week_child.store(path, batch)
        largest = max(largest, os.path.getsize(path))
    return largest


def writes_in_an_hour(path, samples, now):
    """With the real child, on the full file. Also its CPU seconds and its bytes for each write."""
    clock, writer, count = RecordedMachine(workstation()).clock, WeekWriter(path), 0

    def write_now(task, start=week.in_background):
        nonlocal count
        count += 1
        (thread := start(task)).join()
        return thread

    def written():
        return int(Path("/proc/self/io").read_text().split("wchar: ")[1].split()[0])

    week.in_background = write_now
    clock.monotonic = lambda: clock.skipped
    kept, before, bytes_before = week.Week(writer, clock, print), os.times(), written()
    for n, sample in enumerate(samples):
        clock.sleep(SECONDS)
        kept.add(at(sample, now + (n + 1) * SECONDS, "last"))
    seconds = sum(os.times()[2:4]) - sum(before[2:4])
    return count, seconds / count, (written() - bytes_before) / count


def answer(folder, *words):
    """CPU seconds of the whole process, since the file is in the page cache."""
    before = sum(os.times()[2:4])
    result = subprocess.run([sys.executable, "-c", SUBJECT, folder, *words], capture_output=True)
    assert result.returncode == 1 and not result.stderr, result.stderr
    return sum(os.times()[2:4]) - before, result.stdout


def main():
    compileall.compile_dir(Path(__file__).parents[2] / "hosttune", quiet=1)  # as when installed
    figures, dice, now = Figures(), random.Random(1), round(time.time()) - 3600
    files = RecordedMachine(workstation()).files
    samples = [sample_of(period(dice, number), files) for number in range(HOUR)]
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/usage.db"
        save_recording(f"{folder}/box.json", workstation())
        lanes = "".join(f"  {name}: {{cores: {cores}}}\n" for name, cores in CORES.items())
        Path(folder, "hosttune.yaml").write_text(f"version: 1\nlanes:\n{lanes}")
        largest = fill(path, samples, now)
        writes, seconds, size = writes_in_an_hour(path, samples, now)
        days = json.loads(answer(folder, "--since=-8d", "--format=json")[1])["seconds"] / 86400
        assert days >= 7, f"only {days:.1f} days fit"
        figures.add(f"a week of {TENANTS} tenants, MB", largest / 1e6, 50, f"{days:.2f} days")
        detail = f"each takes {seconds * 1000:.0f} ms of CPU and writes {size / 1000:.0f} kB"
        figures.add("writes a minute", writes / 60, 1, detail)
        for name, since in WINDOWS.items():
            runs = [answer(folder, f"--since={since}")[0] for _ in range(RUNS)]
            figures.add(f"measure --since over {name}, seconds", statistics.median(runs), 2)
    figures.exit()


if __name__ == "__main__":
    main()
