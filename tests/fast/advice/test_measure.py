import signal
from dataclasses import replace

import pytest
from pytest import approx

from hosttune.cli import measure as measure_module
from hosttune.data.workstation import container, workstation
from hosttune.machine import cgroups
from hosttune.machine.ports import Unit
from hosttune.machine.sysfs import CPUFREQ
from hosttune.machine.thermometers import HWMON, THERMAL, named_cpu_temperatures
from tests.fast.machines import machine
from tests.fast.running import Running

PROTECTED, CI = "0-3,16-19", "4-15,20-31"
CI_SLICE = "/hosttune.slice/hosttune-ci.slice"


@pytest.fixture
def host(tmp_path, monkeypatch):
    return Running(workstation(), tmp_path, monkeypatch)


def measure(host, seconds=10, **options):
    return host.json("measure", "--duration", f"{seconds}s", **options)


def named(rows):
    return {row["name"]: row for row in rows}


def kinds(seen):
    return [finding["kind"] for finding in seen["findings"]]


def test_lanes_tenants_and_the_rest_add_up_to_the_host(host):
    host.run("apply")
    host.load("prod-api-1", 0.2, PROTECTED)
    host.load("forgejo-runner", lambda time: {5: 9, 6: 5}.get(time, 1), CI, waiting=0.05)
    host.load("node-exporter", 0.1)
    host.load("/user.slice/user-1000.slice/session-2.scope", 0.3)
    before = host.recording()

    seen = measure(host, 20)

    lanes, tenants = named(seen["lanes"]), named(seen["tenants"])
    assert tenants["forgejo-runner"]["used"] == approx({"mean": 1.6, "p95": 5, "peak": 9})
    assert lanes["ci"]["used"] == tenants["forgejo-runner"]["used"]
    assert (lanes["ci"]["cores"], lanes["ci"]["cpus"], lanes["ci"]["waiting"]) == (12, CI, 0.05)
    assert lanes["protected"]["used"]["mean"] == approx(0.2)
    assert lanes[None]["used"]["mean"] == approx(0.4, abs=0.02)
    assert tenants["session-2.scope"]["lane"] is tenants["node-exporter"]["lane"] is None
    assert seen["used"]["mean"] == approx(2.2, abs=0.02)
    assert (lanes["protected"]["clock_khz"], lanes["ci"]["clock_khz"]) == (5_756_452, 4_500_000)
    assert seen["package_watts"] == approx(host.watts(), abs=0.01)  # two sockets, wrapping
    assert [(card["percent"]["mean"], card["watts"]) for card in seen["gpus"]] == [(90, 380)] * 2
    assert (seen["judged"], seen["findings"], seen["version"]) == (True, [], 1)
    after = host.recording()
    assert replace(after, files={}) == replace(before, files={})
    assert all(after.files[path] == text for path, text in before.files.items() if "max" in path)


def test_jobs_that_come_and_go_are_counted_once(host):
    host.load(f"{CI_SLICE}/keeps-it-alive.scope")
    for second in range(10):
        host.load(f"{CI_SLICE}/job{second}.scope", 4, CI, start=second + 0.2, end=second + 0.7)
    host.load("buildx_buildkit_ci0", 2, CI, start=2.5, end=6.001)
    seen = measure(host)
    tenants = named(seen["tenants"])
    assert tenants["short jobs in hosttune-ci.slice"]["used"]["mean"] == approx(2)
    assert tenants["buildx_buildkit_ci0"]["used"]["mean"] == approx(0.7)
    assert named(seen["lanes"])["ci"]["used"]["mean"] == approx(2.7)


def test_a_crowded_host_is_sampled_less_often(host):
    for number in range(199):
        host.load(f"/system.slice/s{number}.service", 0.01)
    seen = measure(host, 20)
    assert (seen["seconds"], seen["samples"], seen["used"]["mean"]) == (20, 10, approx(1.99, 0.01))


def test_a_restarted_service_counts_from_zero(host):
    host.load("/system.slice/nginx.service", 1)
    host.after(4, lambda: host.totals.update({"/system.slice/nginx.service": [0, 0, 0]}))
    assert named(measure(host)["tenants"])["nginx.service"]["used"] == approx(
        {"mean": 1, "p95": 1, "peak": 1}
    )


def test_a_slice_outranks_a_rule_and_units_bring_what_is_under_them(tmp_path, monkeypatch):
    containers = [
        replace(container("web", "nginx"), cgroup_parent="hosttune-b.slice"),
        container("both", "nginx"),
        replace(container("plain", "redis"), cgroup="/docker/" + container("plain", "").id),
    ]
    recording = machine(containers=containers)
    recording.units["sshd.service"] = Unit(id="ssh.service")
    config = (
        "version: 1\nlanes:\n"
        "  a: {cores: 0-1, containers: [web, both, {image: redis}], units: [sshd.service]}\n"
        "  b: {cores: rest, containers: [bo*], units: [user.slice]}\n"
    )
    host = Running(recording, tmp_path, monkeypatch, config)
    for name in (
        "web",
        "both",
        "plain",
        "/system.slice/ssh.service",
        "/user.slice/u.slice/s.scope",
    ):
        host.load(name, 0.1)
    lanes = {t["name"]: t["lane"] for t in measure(host)["tenants"] if t["kind"] != "remainder"}
    assert lanes == {"web": "b", "both": None, "plain": "a", "ssh.service": "a", "s.scope": "b"}


def test_it_works_before_there_is_a_config(host, monkeypatch, tmp_path):
    option = next(each for each in measure_module.command.params if each.name == "config_path")
    monkeypatch.setattr(option, "default", str(tmp_path / "absent.yaml"))
    host.load("prod-db-1", 0.5, waiting=0.5, throttled=0.5)
    host.load("/system.slice/evil\x1b[31m.service", 0.25)
    host.files.put(f"{cgroups.ROOT}{host.loads[0].cgroup}/cpu.max", "50000 100000\n")
    result = host.run("measure", "--duration", "12 S", config=False)
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "prod-db-1 quota 0.5 0.50 0.50 0.50 50% 50%" in rows
    assert r"evil\x1b[31m.service 0.25 0.25 0.25 0%" in rows
    assert "`hosttune edit`" in result.stdout
    assert "measured 6 of 12 s" in result.stderr


@pytest.mark.parametrize(
    "words",
    [("--duration", "60"), ("--duration", "2d"), ("--machine", "box.json"), ("-c", "absent.yaml")],
)
def test_bad_usage_is_refused(host, words):
    assert host.run("measure", *words, code=2, config=False).stdout == ""
    assert host.time == 0


@pytest.mark.parametrize(
    ("lanes", "edits"),
    [
        (["a: {cores: 0-11}", "b: {cores: rest}"], {"a": "cores: [0]"}),
        (["a: {cores: rest}", "b: {cores: 12-15}"], {"b": "cores: 1-15"}),
        (
            ["a: {cpus: '0-11,16-27'}", "b: {cores: {count: 4}}"],
            {"a": "cpus: 0,16", "b": "cores: 1-15"},
        ),
        (
            ["a: {cores: 0-10}", "c: {cores: {count: 1}}", "b: {cores: rest}"],
            {"a": "cores: [0]", "c": "cores: [11]"},  # or c would jump to the freed cores
        ),
    ],
)
def test_an_oversized_lane_beside_a_waiting_one_gets_the_edit(host, lanes, edits):
    lanes = [lane.replace("}", ", units: [a.slice]}", lane[0] == "a") for lane in lanes]
    lanes = [lane[:-1] + ", units: [b.slice]}" if lane[0] == "b" else lane for lane in lanes]
    host.config_path.write_text("version: 1\nlanes:\n" + "".join(f"  {ln}\n" for ln in lanes))
    host.load("/a.slice/idle.service", 0.2)
    host.load("/b.slice/build.service", 8, "12-15,28-31", waiting=0.6)
    (finding,) = measure(host, code=1)["findings"]
    assert "used 0.20" in finding["message"] and "60% of the time" in finding["message"]
    first, for_good = (
        {edit["lane"]: f"{edit['key']}: {edit['value']}" for edit in each}
        for each in (finding["edits"], finding["evidence"]["move"])
    )
    assert (first, for_good) == ({"a": "lend: {to: b}"}, edits)


def test_a_lane_that_cannot_lend_gives_its_cores_for_good(host):
    lanes = "  a: {cores: 0-9}\n  db: {cores: 10-11, lend: {to: a}}\n  ci: {cores: rest}\n"
    host.config_path.write_text(f"version: 1\nlanes:\n{lanes}")
    host.load(f"{CI_SLICE}/job.scope", 8, "12-15,28-31", waiting=0.6)
    assert "lanes.a, line 3:  cores: [0]" in host.run("measure", "--duration=10s", code=1).stdout


def test_an_edit_never_splits_a_cpufreq_policy(tmp_path, monkeypatch):
    config = "version: 1\nlanes:\n  a: {cores: 0-5}\n  ci: {cores: rest, max_frequency: 3GHz}\n"
    host = Running(machine(8, span=2), tmp_path, monkeypatch, config)
    host.load(f"{CI_SLICE}/job.scope", 4, "6-7,14-15", waiting=0.5)
    text = host.run("measure", "--duration=10s", code=1).stdout
    assert "lanes.a, line 3:  lend: {to: ci}" in text and "`cores: 0-1` in lane a" in text


@pytest.mark.parametrize(
    ("load", "note"),
    [
        ({"cores": 24, "waiting": 0.02}, "no lane waited"),
        ({"cores": 2, "waiting": 0.6}, "with its 24 CPUs 8% busy; more cores would not help"),
        ({"cores": 24, "waiting": 0.6, "throttled": 0.6}, "no lane waited"),
        ({"cores": 0.1}, "too idle to judge: the whole host"),
    ],
)
def test_a_large_lane_is_no_finding_unless_another_lacks_cores(host, load, note):
    host.load(f"{CI_SLICE}/job.scope", on=CI, **load)
    assert any(note in line for line in measure(host)["notes"])


@pytest.mark.parametrize(
    ("other", "other_use", "keys", "strangers", "fix", "edit"),
    [
        ("4-13", 10, "", 0, "CPUs 14-15,30-31, which are in no lane", "ci cores: 0-3,14-15"),
        ("4-15", 4, "", 0, "4 of the 12 cores of lane b", "ci cores: 0-3,12-15; b cores: 4-11"),
        ("rest", 12, "", 5, "others took 62% of its CPUs", "ci exclusive: true"),
        ("rest", 12, ", max_frequency: 3 GHz", 0, "lift its cap", "ci max_frequency: none"),
        ("rest", 12, "", 0, "run less at once in job.scope", ""),
    ],
)
def test_a_saturated_lane_is_a_finding_by_itself(
    host, other, other_use, keys, strangers, fix, edit
):
    lanes = f"  ci: {{cores: 0-3{keys}}}\n  b: {{cores: {other}}}\n"
    host.config_path.write_text(f"version: 1\nlanes:\n{lanes}")
    host.run("apply")
    host.load(f"{CI_SLICE}/job.scope", 8 - strangers, PROTECTED, waiting=0.51)
    host.load("/user.slice/login.scope", strangers, PROTECTED)
    host.load("/hosttune.slice/hosttune-b.slice/web.scope", other_use, "4-13,20-29")
    (finding,) = measure(host, code=1)["findings"]
    assert (finding["kind"], finding["subject"]) == ("saturated_lane", "ci")
    assert "51% of the time" in finding["message"] and fix in finding["fix"]
    assert "; ".join("{lane} {key}: {value}".format(**each) for each in finding["edits"]) == edit


def test_two_saturated_lanes_are_not_offered_the_same_cores(host):
    host.config_path.write_text("version: 1\nlanes: {ci: {cores: 0-3}, b: {cores: 4-7}}\n")
    host.load(f"{CI_SLICE}/job.scope", 8, PROTECTED, waiting=0.2)
    host.load("/hosttune.slice/hosttune-b.slice/web.scope", 8, "4-7,20-23", waiting=0.7)
    found = measure(host, code=1)["findings"]
    assert [(each["subject"], len(each["edits"])) for each in found] == [("b", 1), ("ci", 0)]


def test_idle_mounts_and_sockets_get_no_row_even_in_a_lane(host):
    host.config_path.write_text("version: 1\nlanes: {a: {cores: 0-3, units: [system.slice]}}\n")
    for name in ("boot.mount", "dbus.socket", "dev-sda2.swap", "cron.service"):
        host.load(f"/system.slice/{name}")
    host.load("/dev-mqueue.mount")
    host.load("/system.slice/fuse.mount", 0.3)
    text = host.run("measure", "--duration=2s").stdout
    rows = {line.split()[0] for line in text.splitlines() if line.startswith("  ")}
    assert rows - {"reserved", "kernel"} == {"cron.service", "fuse.mount"}
    assert "dbus.socket" in named(measure(host, 2)["tenants"])


def test_a_lanes_figures_agree_where_ticks_are_lost_and_cgroups_are_read_late(host, monkeypatch):
    host.run("apply")
    host.load("sglang", lambda time: 8.8 if time % 3 < 1 else 7.8, PROTECTED, waiting=0.51)
    host.load("forgejo-runner", 12, CI)
    read = host.files.read

    def losing_ticks(path):
        if path != "/proc/stat":
            return read(path)
        rows = [line.split() for line in read(path).splitlines()]
        return "\n".join(" ".join([n, f"{int(user) * 0.28:.0f}", *rest]) for n, user, *rest in rows)

    monkeypatch.setattr(host.files, "read", losing_ticks)
    seen = measure(host, code=1)
    protected, ci, _ = seen["lanes"]
    full = {"mean": 8, "p95": 8, "peak": 8}
    assert protected["used"] == named(seen["tenants"])["sglang"]["used"] == full
    assert (protected["busy"]["mean"], ci["busy"]["mean"]) == (1, approx(0.5, abs=0.021))
    assert kinds(seen) == ["saturated_lane"]


def test_a_lane_that_uses_more_than_its_cpus_shows_where(host):
    host.load("sglang", 10, "0-31")
    protected = measure(host)["lanes"][0]
    assert (protected["used"]["mean"], protected["outside"]) == (10, CI)
    assert f"CPUs {PROTECTED} (not kept off {CI})" in host.run("measure", "--duration=2s").stdout


def test_only_the_cpus_sensors_are_read(host, monkeypatch):
    chips = {
        "amdgpu": {"temp1_input": 50_000},
        "acpitz": {"temp1_input": 27_800},
        "k10temp": {"temp1_input": 87_000, "temp1_label": "Tctl"}
        | {"temp2_input": 60_000, "temp2_label": "Tdie", "temp2_max": 70_000},
        "coretemp": {"temp1_input": 55_000, "temp1_label": "Package id 0", "temp1_crit": 100_000},
    }
    zone = {"type": "cpu-thermal", "temp": 41_500}
    zone |= {"trip_point_0_type": "critical", "trip_point_0_temp": 110_000}
    host.files.put("/sys/class/hwmon/hwmon0/name", "nvme\n")
    for name, value in zone.items():
        host.files.put(f"{THERMAL}/thermal_zone0/{name}", f"{value}\n")
    assert named_cpu_temperatures(host.files) == [("cpu-thermal", 41.5, 110)]

    for number, (chip, values) in enumerate(chips.items()):
        for name, value in (values | {"name": chip}).items():
            host.files.put(f"{HWMON}/hwmon{number}/{name}", f"{value}\n")
    asked, read = [], host.files.read
    monkeypatch.setattr(host.files, "read", lambda path: asked.append(path) or read(path))
    found = named_cpu_temperatures(host.files)
    assert found == [("k10temp Tdie", 60, None), ("coretemp Package id 0", 55, 100)]
    assert f"{HWMON}/hwmon0/temp1_input" not in asked  # that would wake the card


def test_a_short_window_is_not_judged(host):
    host.load("forgejo-runner", 24, CI, waiting=0.6)
    seen = measure(host, 9)
    assert not seen["judged"] and "too short to judge" in seen["notes"][0]
    assert kinds(measure(host, 10, code=1)) == ["oversized_lane"]


def test_sglang_spinning_beside_idle_cards(host):
    host.load("sglang", 2, PROTECTED, threads=(1, 0.99, 0.01))
    host.cards[0].percent = host.cards[1].percent = 0
    text = host.run("measure", "--duration=10s", code=1).stdout
    assert "sglang has 2 threads that spin" in text and "--sleep-on-idle" in text
    assert "secret" not in text


@pytest.mark.parametrize(
    ("threads", "card", "percent", "found"),
    [
        ((1,), 1, 0, ["spinning_thread"]),
        ((1,), 1, 80, []),
        ((1,), 1, None, []),
        ((1,), 0, 0, []),  # the idle card is not its own
        ((1,), None, 0, []),
        ((0.5, 0.5), 1, 0, []),
    ],
)
def test_a_spinning_thread_needs_an_idle_gpu_of_its_own(host, threads, card, percent, found):
    pid = host.load("/system.slice/infer.service", 1, threads=threads)
    host.cards[1].percent = percent
    if card is not None:
        host.cards[card].pids = [pid]
    seen = measure(host, code=len(found))
    assert kinds(seen) == found
    assert "sleep-on-idle" not in str(seen)


@pytest.mark.parametrize(
    ("percent", "found"), [(30, ["starved_gpu"]), (95, ["saturated_lane"]), (0, ["saturated_lane"])]
)
def test_a_saturated_lane_starves_its_gpu(host, percent, found):
    host.load("sglang", 8, PROTECTED, waiting=0.4)
    host.load("forgejo-runner", 12, CI)
    host.cards[0].percent = host.cards[1].percent = percent
    assert kinds(measure(host, code=len(found))) == found


def test_missing_sensors_are_missing_and_change_no_exit_code(tmp_path, monkeypatch):
    recording = machine()
    files = {path: text for path, text in recording.files.items() if CPUFREQ not in path}
    config = "version: 1\nlanes: {all: {cores: rest, units: [a.service]}}\n"
    host = Running(replace(recording, files=files), tmp_path, monkeypatch, config)
    host.has_pressure = host.has_energy = host.celsius = False
    host.error = "the NVIDIA driver is not loaded"
    host.load("/system.slice/a.service", 1)
    seen = measure(host)
    assert [seen[name] for name in ("package_watts", "celsius", "clock_khz")] == [None] * 3
    assert seen["lanes"][0]["waiting"] is named(seen["tenants"])["a.service"]["waiting"] is None
    text = host.run("measure", "--duration=1s").stdout
    assert "package: n/a, hottest n/a" in text
    assert "only root" in text and "psi=1" in text and "driver is not loaded" in text


def test_the_clock_is_the_measured_one_of_the_cpus_that_worked(host):
    for cpu in range(32):
        khz = 4_200_000 if cpu == 4 else 600_000
        host.files.put(f"{CPUFREQ}/policy{cpu}/cpuinfo_avg_freq", f"{khz}\n")
    host.load("forgejo-runner", 1, "4")
    assert named(measure(host, 2)["lanes"])["ci"]["clock_khz"] == approx(4_200_000, rel=1e-3)


def test_without_the_engine_containers_go_by_id_and_the_exit_is_3(host):
    host.load("sglang", 1)
    short_id = container("sglang", "").id[:12]
    host.containers.by_id = None
    seen = measure(host, code=3)
    assert named(seen["tenants"])[short_id]["used"]["mean"] == 1
    assert "Docker is not running" in seen["failures"][0]


def test_cgroup_v1_gets_a_clear_message(host):
    del host.files.texts[cgroups.CONTROLLERS]
    assert "needs cgroup v2" in host.run("measure", code=3).stderr


def test_ctrl_c_reports_the_window_so_far(host):
    host.load("sglang", 1)
    host.after(4, lambda: signal.raise_signal(signal.SIGINT))
    seen = measure(host, 60, code=130)
    assert (seen["seconds"], named(seen["tenants"])["sglang"]["used"]["mean"]) == (4, 1)
