"""Start-up, scaling and the daemon's footprint. It works on recordings, and touches no host."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

from hosttune.config.load import load_config
from hosttune.layout.resolve import Facts, resolve
from hosttune.machine.sysfs import read_topology
from tests.bench.figures import Figures
from tests.engine_server import EngineServer
from tests.fast import machines
from tests.fast.box import ROOT, Box

HOSTTUNE = str(Path(sys.executable).with_name("hosttune"))
SUBJECT = [sys.executable, "-m", "tests.bench.subject"]
LANES = """
lanes:
  near: {cores: {numa: 1, count: 8}}
  cache: {cores: {l3: 0}}
  ci: {cores: rest, max_frequency: 4 GHz, containers: ["job-*"]}
"""
# A child's peak memory counts its parent's too, so a small process starts the one that is measured.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def medians(*jobs, runs=21, clock=time.perf_counter):
    """Taken in turns, so that a busy moment costs each of them alike."""
    times = [[] for _ in jobs]
    for _ in range(runs):
        for job, samples in zip(jobs, times, strict=True):
            start = clock()
            job()
            samples.append(clock() - start)
    return [*map(statistics.median, times)]


def program(*words, env=None):
    return lambda: subprocess.run(words, check=True, capture_output=True, env=env).stdout


def host(folder, cpus):
    box = Box(
        Path(tempfile.mkdtemp(dir=folder)), machines.machine(cpus // 2, sockets=2, l3_cores=8)
    )
    box.config(LANES)
    return box


def environment(box, server):
    return os.environ | {"RECORDING": str(box.path), "DOCKER_HOST": server.host}


def start_up(figures, folder):
    box = Box(folder)
    box.apply()
    get = program(HOSTTUNE, "get", "ci", "-c", box.config_path, "--machine", box.path)
    bare, *others = medians(program(sys.executable, "-c", "pass"), program(HOSTTUNE, "--help"), get)
    for name, seconds in zip(("--help", "get"), others, strict=True):
        figures.add(f"{name} / bare Python", seconds / bare, 10, f"{seconds * 1000:.0f} ms")


def quiet_pass(folder, cpus, containers):
    """Its seconds, and its peak megabytes."""
    box = host(folder, cpus)
    with closing(EngineServer(box.path.with_name("engine.sock"))) as server:
        for number in range(containers):
            server.add(f"job-{number}")
        words, env = [*SUBJECT, "apply", "-c", box.config_path], environment(box, server)
        program(*words, env=env)()
        (seconds,) = medians(program(*words, env=env), runs=7)
        return seconds, int(program(sys.executable, "-c", PEAK, *words, env=env)()) * 1024 / 1e6


def scaling(figures, folder):
    for name, small, large in (("CPUs", (192, 0), (1920, 0)), ("containers", (64, 20), (64, 200))):
        before, after = quiet_pass(folder, *small), quiet_pass(folder, *large)
        figures.add(f"time of ten times the {name}", after[0] / before[0], 10)
        figures.add(f"memory of ten times the {name}", after[1] / before[1], 10)
    figures.add("MB with 512 CPUs and 200 containers", quiet_pass(folder, 512, 200)[1], 60)

    def resolving(cpus):
        box = host(folder, cpus)
        config, files = load_config(str(box.config_path)), box.machine().files
        return lambda: resolve(config, read_topology(files), Facts({}))

    small, large = medians(resolving(200), resolving(2048), clock=time.process_time)
    figures.add("resolving 2,048 CPUs / 200", large / small, 12, f"{large * 1000:.1f} ms")


def many_events(figures, folder, warm_up=1000, events=10_000, burst=10):
    box = host(folder, 64)
    with closing(EngineServer(box.path.with_name("engine.sock"))) as server:
        words, env = [*SUBJECT, "daemon", "-c", box.config_path], environment(box, server)
        daemon = psutil.Popen(words, env=env, stderr=subprocess.DEVNULL)
        samples = []
        try:
            for first in range(0, warm_up + events, burst):
                for number in range(first, first + burst):
                    server.announce(server.add(f"job-{number}", number))
                assert all(server.updated.acquire(timeout=60) for _ in range(burst))
                samples.append((daemon.memory_info().rss, daemon.num_fds()))
                server.containers.clear()
                server.requests.clear()
        finally:
            daemon.terminate()
            daemon.wait()
    window = warm_up // burst
    for index, name in enumerate(("memory", "file descriptors")):
        early, late = (
            max(s[index] for s in part) for part in (samples[:window], samples[-window:])
        )
        figures.add(f"daemon's {name}, after / before 10,000 events", late / early, 1.05, f"{late}")


if __name__ == "__main__":
    compileall.compile_dir(ROOT / "hosttune", quiet=1)  # as every install does
    results = Figures()
    with tempfile.TemporaryDirectory() as scratch:
        for benchmark in (start_up, scaling, many_events):
            if benchmark.__name__ in (sys.argv[1:] or [benchmark.__name__]):
                benchmark(results, Path(scratch))
    results.exit()
