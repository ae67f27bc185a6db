"""The daemon's metrics of usage, on a recorded machine whose clock the tests advance."""

import subprocess
import sys
from contextlib import ExitStack, nullcontext

import pytest
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx

from hosttune.daemon.loop import Daemon, Signal
from hosttune.data.workstation import container, workstation
from hosttune.errors import Incomplete
from hosttune.machine import cgroups, pci
from hosttune.machine.instruments import GpuUsage
from hosttune.machine.live.week_writer import WeekWriter
from hosttune.machine.ports import CPUS
from hosttune.passes.metrics import METRICS_PATH, SAMPLE_PATH
from hosttune.usage import Usage, sampler, week
from hosttune.usage.week import in_background
from tests.fast.box import REFERENCE, ROOT
from tests.fast.running import Running

PROTECTED, CI = "0-3,16-19", "4-15,20-31"
CI_SLICE = "/hosttune.slice/hosttune-ci.slice"
WITH_METRICS = REFERENCE.replace("version: 1", "version: 1\nmetrics: true")
WITH_NEITHER = REFERENCE.replace("version: 1", "version: 1\nremember_usage: false")


def run_to_its_end(task):
    thread = in_background(task)
    thread.join()
    return thread


class Host(Running):
    """Its daemon runs only when told to, and the sampler's threads run on the host's clock."""

    def __init__(self, folder, monkeypatch, stack):
        super().__init__(workstation(), folder, monkeypatch, WITH_METRICS)
        self.stack, self.log, self.gpu_looks = stack, [], 0
        monkeypatch.setattr(sampler, "Sensors", lambda _: self)
        monkeypatch.setattr(sampler, "repeat", self.repeat)
        self.writer = WeekWriter(str(folder / "usage.db"))
        monkeypatch.setattr(week, "in_background", run_to_its_end)

    def repeat(self, task, stopped):
        if not stopped.is_set():
            self.after(task(), lambda: self.repeat(task, stopped))

    def watch_gpus(self):
        self.gpu_looks += 1
        return nullcontext(self)

    def sample(self, with_pids=False):
        return [GpuUsage(0, watts=380, celsius=61, limit_watts=400), GpuUsage(1, error="lost")]

    def watts(self):
        return 120

    def start_daemon(self):
        self.sleep(0)
        self.daemon = Daemon(self, str(self.config_path), lambda _, ln: self.log.append(ln), id)
        self.stack.enter_context(Usage.beside(self.daemon, self.writer))
        return self.run_daemon()

    def run_daemon(self):
        """For one periodic pass."""
        self.daemon.inbox.put(Signal.STOP)
        self.daemon.run()
        return self.figures()

    def wait(self, seconds):
        for _ in range(seconds):
            self.sleep(1)

    def period(self):
        self.wait(30)
        return self.run_daemon()

    def figures(self):
        families = text_string_to_metric_families(self.files.read(METRICS_PATH) or "")
        samples = (sample for family in families for sample in family.samples)
        return {(s.name.removeprefix("hosttune_"), *s.labels.values()): s.value for s in samples}

    def put_cgroup(self, name, file, text):
        cgroup = name if name.startswith("/") else self.containers.inspect(self.id_of(name)).cgroup
        self.files.put(f"{cgroups.ROOT}{cgroup}/{file}", f"{text}\n")

    def id_of(self, name):
        return container(name, "").id


@pytest.fixture
def host(tmp_path, monkeypatch):
    with ExitStack() as stack:
        yield Host(tmp_path, monkeypatch, stack)


def test_a_slow_night_is_explained(host):
    host.load("sglang", 2, PROTECTED, waiting=0.1)
    host.load("forgejo-runner", 10, CI, waiting=0.5)
    host.load(f"{CI_SLICE}/job.scope", 6, CI, waiting=0.6, throttled=0.4)
    host.load("/user.slice/login.scope", 3, PROTECTED, waiting=0.9)
    for name, size in {"sglang": 7, "forgejo-runner": 10, CI_SLICE: 5, "/user.slice": 99}.items():
        host.put_cgroup(name, "memory.current", size << 20)
    host.put_cgroup(f"{CI_SLICE}/job.scope", "memory.current", 4 << 20)
    assert host.start_daemon()["lane_cpu_seconds_total", "ci"] == 0
    host.period()
    seen = host.period()

    def of_lanes(name):
        return approx([seen[f"lane_{name}", lane] for lane in ("protected", "ci")], abs=0.3)

    assert seen["usage_seconds_total",] == 60
    assert of_lanes("cpu_seconds_total") == [120, 960]
    assert of_lanes("busy_seconds_total") == [300, 960]
    assert of_lanes("stranger_seconds_total") == [180, 0]
    assert of_lanes("waiting_seconds_total") == [6, 30]  # a quota's waiting is not the lane's
    assert of_lanes("memory_bytes") == [7 << 20, 15 << 20]
    assert of_lanes("frequency_hertz") == [5_756_452_000, 4.5e9]
    assert of_lanes("tenants_out_of_place") == [0, 0]
    assert seen["package_power_watts",] == approx(120)  # over counters that wrap every 12 s
    assert seen["cpu_temperature_celsius",] == 59
    assert {key: value for key, value in seen.items() if key[0].startswith("gpu")} == {
        ("gpu_power_limit_watts", "0"): 400,
        ("gpu_power_watts", "0"): 380,
        ("gpu_temperature_celsius", "0"): 61,
    }
    manual = (ROOT / "docs/metrics.md").read_text()
    assert [name for name, *_ in seen if f"`hosttune_{name}`" not in manual] == []


def test_containers_that_come_and_go_count_for_their_lane_and_add_no_series(host):
    host.load("/system.slice/cron.service", 1, CI)
    host.start_daemon()
    first = host.period()
    for number in range(20):
        job = container(f"buildx_buildkit_{number}", "moby/buildkit")
        host.containers.by_id[job.id] = job
        host.load(job.name, 6, CI, start=host.time, end=host.time + 7)
        host.put_cgroup(job.name, "cpuset.cpus", "")
        host.daemon._pass(frozenset({"containers"}), frozenset({job.id}))  # as on its event
        host.wait(3)
        if number % 5 == 1:
            assert host.run_daemon().keys() == first.keys()
        host.wait(4)
        del host.containers.by_id[job.id]
    last = host.period()
    assert last.keys() == first.keys()
    assert last["lane_cpu_seconds_total", "ci"] == approx(20 * 7 * 6, abs=1)
    assert last["lane_stranger_seconds_total", "ci"] == approx(host.time, abs=1)


def test_a_named_slice_counts_for_its_lane_without_the_tenants_of_another(host):
    lanes = "{a: {cores: 0-3, containers: [sglang]}, b: {cores: rest, units: [system.slice]}}"
    host.config_path.write_text(f"version: 1\nmetrics: true\nlanes: {lanes}\n")
    host.load("sglang", 2, PROTECTED, waiting=0.8)
    host.load("/system.slice/cron.service", 1, CI, waiting=0.1)
    host.put_cgroup("sglang", "memory.current", 70)
    host.put_cgroup("/system.slice", "memory.current", 100)
    host.start_daemon()
    seen = host.period()
    names = ("cpu_seconds_total", "waiting_seconds_total", "memory_bytes")
    assert [seen[f"lane_{name}", "a"] for name in names] == approx([60, 24, 70])
    assert [seen[f"lane_{name}", "b"] for name in names] == approx([30, 3, 30])


def test_a_tenant_is_out_of_place_for_as_long_as_the_kernel_has_it_so(host):
    host.load("sglang", 1, PROTECTED)
    host.put_cgroup("sglang", "cgroup.events", "populated 1")
    host.start_daemon()
    host.run("pause", "5m")
    host.containers.pin(host.id_of("sglang"), CPUS, host.topology.online)
    assert host.period()["lane_tenants_out_of_place", "protected"] == 1
    host.run("resume")
    assert host.period()["lane_tenants_out_of_place", "protected"] == 0


def test_the_timers_pass_keeps_a_fresh_sample_and_drops_an_old_one(host):
    host.load("sglang", 1, PROTECTED)
    host.start_daemon()
    sampled = host.period()
    host.wait(30)
    host.run("apply")
    assert host.figures()["lane_cpu_seconds_total", "protected"] == approx(30)

    host.wait(100)  # The daemon was killed.
    host.run("apply")
    late = host.figures()
    assert ("lane_cpu_seconds_total", "protected") not in late
    assert ("cpu_temperature_celsius",) not in late
    assert late["usage_timestamp_seconds",] == sampled["usage_timestamp_seconds",]


def test_a_daemon_that_stops_leaves_only_the_time_of_its_last_sample(host):
    host.run("apply")
    without = host.figures().keys()
    host.start_daemon()
    host.stack.close()
    left = host.figures().keys() - without
    assert {name for name, *_ in left if "last_pass" not in name} == {"usage_timestamp_seconds"}


def test_the_sampler_follows_the_key_and_the_lanes(host):
    host.load("sglang", 1, PROTECTED)
    host.config_path.write_text(WITH_NEITHER)
    assert host.start_daemon() == {} and host.gpu_looks == 0

    host.config_path.write_text(WITH_METRICS)
    assert ("lane_cpu_seconds_total", "protected") in host.period()
    host.config_path.write_text("refused")
    assert host.period()["lane_cpu_seconds_total", "protected"] == approx(30)
    host.config_path.write_text(WITH_METRICS.replace("  protected:", "  web:"))
    assert {key[1] for key in host.period() if key[0] == "lane_cpu_seconds_total"} == {"web", "ci"}

    host.config_path.write_text(WITH_NEITHER)
    assert host.period() == {} and host.files.read(SAMPLE_PATH) is None
    looks = host.gpu_looks
    host.wait(120)
    assert host.gpu_looks == looks


def test_a_daemon_without_metrics_imports_no_heavy_library():
    script = "import sys, hosttune.cli.daemon; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT).split()
    assert "hosttune.usage" in modules
    assert not {"prometheus_client", "psutil", "rich", "sqlite3", "statistics"} & {*modules}


def test_a_sleeping_card_is_not_asked_and_has_no_figures(host):
    host.start_daemon()
    looks = host.gpu_looks
    (address, *_) = pci.nvidia_cards(host.files)
    host.files.put(f"{pci.PCI}/{address}/power/runtime_status", "suspended\n")
    host.period()
    assert ("gpu_power_watts", "0") not in host.period() and host.gpu_looks == looks
    host.files.put(f"{pci.PCI}/{address}/power/runtime_status", "active\n")
    host.period()
    assert ("gpu_power_watts", "0") in host.period()


def test_a_reading_that_the_host_lacks_has_no_series(host):
    host.has_pressure = host.has_energy = host.celsius = False
    host.load("sglang", 1, PROTECTED)
    host.start_daemon()
    names = {name for name, *_ in host.period()}
    assert "lane_cpu_seconds_total" in names
    assert not [n for n in names if n.startswith(("lane_waiting", "lane_memory", "package", "cpu"))]


@pytest.mark.parametrize("damage", ["", "[]", '{"text": 3}', "\0"])
def test_a_damaged_sample_costs_a_pass_nothing(host, damage):
    host.files.put(SAMPLE_PATH, damage)
    host.run("apply")
    assert host.figures()["lane_cpus", "ci"] == 24


def test_a_full_disk_is_said_once_and_loses_no_time(host, monkeypatch):
    host.load("sglang", 1, PROTECTED)
    host.start_daemon()
    write = host.state.write

    def full(path, data):
        if path == SAMPLE_PATH:
            raise Incomplete(f"{path} cannot be written: No space left on device")
        write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(host.state, "write", full)
        host.period()
        host.period()
    assert sum("No space left" in line for line in host.log) == 1
    assert host.period()["lane_cpu_seconds_total", "protected"] == approx(90)
