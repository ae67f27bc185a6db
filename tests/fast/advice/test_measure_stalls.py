"""Memory and disks in `measure` and `status`, on a simulated host."""

import pytest
from pytest import approx

from hosttune.data.workstation import workstation
from hosttune.machine import cgroups
from hosttune.machine.disk_stacks import BLOCK
from hosttune.machine.meminfo import MEMINFO
from tests.fast.running import Running

CI_SLICE = "/hosttune.slice/hosttune-ci.slice"
JOB = f"{CI_SLICE}/job.scope"
GIB = 1024  # in MiB


def config(protected="", ci=""):
    return (
        "version: 1\nlanes:\n"
        f"  protected:\n    cores: 0-3\n    containers: [sglang, prod-*]\n    {protected}\n"
        f"  ci:\n    cores: rest\n    containers: [forgejo-runner, 'buildx_*']\n    {ci}\n"
    )


def add_devices(host):
    """Two disks. A volume lies on a partition of the first, and a mirror on both."""
    numbers = {"nvme0n1": "259:0", "nvme1n1": "259:4", "dm-0": "254:0", "md0": "9:0"}
    for name, number in (numbers | {"loop0": "7:0"}).items():
        host.files.put(f"{BLOCK}/{name}/dev", f"{number}\n")
    for path in ("nvme0n1/nvme0n1p3", "dm-0/slaves/nvme0n1p3", "md0/slaves/nvme0n1"):
        host.files.put(f"{BLOCK}/{path}/dev", "259:3\n")
    host.files.put(f"{BLOCK}/md0/slaves/nvme1n1/dev", "259:4\n")
    host.files.put(MEMINFO, f"MemTotal:       {64 << 20} kB\n")


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = Running(workstation(), tmp_path, monkeypatch, config())
    add_devices(host)
    for name in ("prod-db-1", "sglang", JOB):
        host.load(name, 0.1)
    return host


def measure(host, code=0, seconds=20):
    return host.json("measure", "--duration", f"{seconds}s", code=code)


def named(rows):
    return {row["name"]: row for row in rows}


def edits(finding):
    return ["{lane} {key}: {value}".format(**edit) for edit in finding["edits"]]


def test_a_job_that_floods_the_disk_is_named_though_the_cpus_idle(host):
    host.strain("prod-db-1", disk_waiting=0.36, writes=2, memory=900)
    host.strain("sglang", memory=100)
    host.strain(JOB, disk_waiting=0.9, writes=412, reads=10, memory=2000)
    seen = measure(host, code=1)

    lanes, tenants = named(seen["lanes"]), named(seen["tenants"])
    assert tenants["prod-db-1"]["disk"] == {
        "waiting": 0.36,
        "worst_waiting": 0.36,
        "read_bytes_per_second": 0,
        "written_bytes_per_second": 2_000_000,
    }
    assert lanes["protected"]["disk"] == tenants["prod-db-1"]["disk"]
    assert lanes["protected"]["memory"]["peak_bytes"] == 1000 << 20
    assert lanes["ci"]["disk"]["written_bytes_per_second"] == 412_000_000
    assert lanes[None]["disk"]["written_bytes_per_second"] == 0
    (finding,) = seen["findings"]
    assert (finding["kind"], finding["subject"], seen["judged"]) == (
        "disk_stall",
        "protected",
        True,
    )
    assert finding["message"].startswith("lane protected (prod-db-1) waited for disks 36% of the")
    assert finding["message"].endswith("lane ci (job.scope) wrote up to 412 MB/s on nvme0n1")
    assert edits(finding) == ["ci disk_max: {write: 100 MB/s}"]
    assert [note for note in seen["notes"] if "no other lane used them more" in note]

    text = host.run("measure", "--duration=10s", code=1).stdout
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert "prod-db-1 0% 0% 36% 900 MiB 900 MiB 0 MB/s 2 MB/s 0" in rows
    assert "lanes.ci, line 7: disk_max: {write: 100 MB/s}" in rows


def test_a_short_stall_is_judged_by_itself(host):
    host.strain("prod-db-1", disk_waiting=0.8, start=100, end=110)
    host.strain(JOB, writes=600, start=97, end=111)
    host.strain("/system.slice/backup.service", writes=900, start=200)  # later, and harmless
    host.load("/system.slice/backup.service", 0.1)
    seen = measure(host, code=1, seconds=300)
    disk = named(seen["lanes"])["protected"]["disk"]
    assert (disk["waiting"], disk["worst_waiting"]) == (approx(0.0267), 0.8)
    (finding,) = seen["findings"]
    assert finding["evidence"]["until"] - finding["evidence"]["since"] == 10
    assert (finding["evidence"]["busy_lane"], finding["evidence"]["waiting"]) == ("ci", 0.8)


@pytest.mark.parametrize(
    ("devices", "disk", "rate"),
    [
        (("254:0", "259:0"), "nvme0n1", 100),
        (("254:0",), "nvme0n1", 100),  # LUKS writes below as nobody's
        (("9:0", "259:0", "259:4"), "nvme0n1+nvme1n1", 100),
        (("7:0", "259:0"), "nvme0n1", 100),
        (("259:4",), None, 100),  # not production's disk
        (("259:0", "259:4"), "nvme0n1", 200),
    ],
)
def test_stacked_devices_count_once_and_only_a_shared_disk_is_blamed(host, devices, disk, rate):
    host.strain("prod-db-1", disk_waiting=0.5, writes=1)
    host.strain(JOB, writes=100, devices=devices)
    seen = measure(host, code=int(bool(disk)))
    assert named(seen["lanes"])["ci"]["disk"]["written_bytes_per_second"] == rate * 10**6
    assert [(f["evidence"]["disk"], edits(f)) for f in seen["findings"]] == (
        [(disk, ["ci disk_max: {write: 25 MB/s}"])] if disk else []
    )


def test_a_container_that_ends_between_two_readings_keeps_its_bytes(host):
    host.strain("prod-db-1", disk_waiting=0.9, start=5, end=10)
    host.load("buildx_buildkit_ci0", 0.1, start=5.5, end=8.5)
    host.strain("buildx_buildkit_ci0", reads=500, start=5.5, end=8.5)
    (finding,) = measure(host, code=1)["findings"]
    assert finding["evidence"]["busy_tenants"] == ["buildx_buildkit_ci0"]
    assert edits(finding) == ["ci disk_max: {read: 75 MB/s}"]


def test_a_stranger_is_named_and_needs_a_lane(host):
    host.load("/system.slice/back\x1bup.service", 0.1)
    host.strain("/system.slice/back\x1bup.service", reads=300, writes=300)
    host.strain("prod-db-1", disk_waiting=0.5)
    text = host.run("measure", "--duration=10s", code=1).stdout
    assert r"back\x1bup.service, in no lane, read up to 300 MB/s and wrote up to 300" in text
    assert "in a lane with `disk_max: {read: 75 MB/s, write: 75 MB/s}`" in text


def test_no_limit_is_advised_for_an_exclusive_lane(host):
    host.config_path.write_text(config(protected="exclusive: true"))
    host.strain("sglang", reads=2000)
    host.strain(JOB, disk_waiting=0.5, writes=5)
    notes = measure(host)["notes"]
    assert [note for note in notes if "while lane protected (sglang) read up to 2000 MB/s" in note]


def test_rates_that_the_kernel_does_not_count_are_missing(host):
    host.strain("prod-db-1", disk_waiting=0.5, writes=1)
    host.strain(JOB, disk_waiting=0.9, writes=400, devices=())
    seen = measure(host)
    assert named(seen["lanes"])["ci"]["disk"]["written_bytes_per_second"] is None
    assert [note for note in seen["notes"] if "job.scope" in note and "IOAccounting=yes" in note]


def test_without_psi_the_amounts_remain_and_nothing_is_judged(host):
    host.has_pressure = False
    host.strain("prod-db-1", disk_waiting=0.5, memory_waiting=0.5, memory=10)
    host.strain(JOB, writes=400)
    seen = measure(host)
    protected, ci, _ = seen["lanes"]
    assert (protected["disk"]["waiting"], protected["memory"]["worst_waiting"]) == (None, None)
    assert (ci["disk"]["written_bytes_per_second"], seen["findings"]) == (400_000_000, [])
    assert "psi=1" in host.run("measure", "--duration=1s").stdout


def test_a_model_that_is_pushed_out_gets_a_reservation_of_what_it_held(host):
    host.strain("sglang", memory=int(39.2 * GIB), end=10)
    host.strain("sglang", memory=20 * GIB, memory_waiting=0.4, start=10.5)
    host.strain(JOB, memory=40 * GIB, start=10.5)
    (finding,) = measure(host, code=1)["findings"]
    assert (finding["kind"], finding["evidence"]["tenants"]) == ("memory_stall", ["sglang"])
    assert finding["message"].endswith("while lane ci (job.scope) held up to 40 GiB")
    assert edits(finding) == ["protected memory_reserved: 40 GiB", "ci memory_max: 17 GiB"]
    host.config_path.write_text(config("memory_reserved: 40 GiB", "memory_max: 17 GiB"))
    host.run("check", "--config-only")


@pytest.mark.parametrize(
    ("limit", "says", "edit"),
    [
        ("{read: 800 MB/s}", "a quarter of that rate", "{read: 800 MB/s, write: 50 MB/s}"),
        ("{write: 900 MB/s}", "a quarter of that rate", "{write: 50 MB/s}"),
        ("{write: 200 MB/s}", "first move the database to a file system", "{write: 50 MB/s}"),
        ("{write: 50 MB/s}", "now has a lower disk_max", None),
    ],
)
def test_the_advice_builds_on_the_limit_that_a_lane_has(host, limit, says, edit):
    host.config_path.write_text(config(ci=f"disk_max: {limit}"))
    host.strain("prod-db-1", disk_waiting=0.5, writes=1)
    host.strain(JOB, disk_waiting=0.9, writes=200)
    seen = measure(host, code=1)
    (finding,) = seen["findings"]
    assert says in finding["fix"]
    assert edits(finding) == ([f"ci disk_max: {edit}"] if edit else [])
    assert {each["line"] for each in finding["edits"]} <= {10}
    assert ("held back by its own disk_max" in str(seen["notes"])) == ("200" in limit)


def test_a_tenant_at_its_own_limit_blames_nobody(host):
    host.strain("sglang", memory=8 * GIB, memory_waiting=0.4, ceiling=8 * GIB)
    host.strain(JOB, memory=40 * GIB)
    (finding,) = measure(host, code=1)["findings"]
    assert finding["message"].endswith("at a ceiling of 8 GiB")
    assert ("the tenant's own limit" in finding["fix"], finding["edits"]) == (True, [])


@pytest.mark.parametrize(("ceiling", "edit"), [(20, "30 GiB"), (50, "57 GiB"), (57, None)])
def test_a_kill_at_the_lanes_ceiling_gets_a_ceiling_that_the_host_has(host, ceiling, edit):
    host.config_path.write_text(config(ci=f"memory_max: {ceiling} GiB"))
    host.files.put(f"{cgroups.ROOT}{CI_SLICE}/memory.max", f"{ceiling << 30}\n")
    host.strain(JOB, memory=GIB)
    host.kill(JOB, at=CI_SLICE)  # before the window
    host.after(7, lambda: host.kill(JOB, at=CI_SLICE))
    seen = measure(host, code=1)
    assert [lane["memory"]["kills"] for lane in seen["lanes"]] == [0, 1, 0]
    (finding,) = seen["findings"]
    assert finding["message"].startswith("lane ci (job.scope) had 1 kill for lack of memory")
    assert edits(finding) == ([f"ci memory_max: {edit}"] if edit else [])


def test_a_kill_for_the_whole_hosts_lack_limits_the_lane_that_held_most(host):
    victim = host.strain("sglang", memory=30 * GIB)
    host.strain(JOB, memory=33 * GIB)
    host.after(7, lambda: host.kill(victim))
    (finding,) = measure(host, code=1)["findings"]
    assert (finding["kind"], finding["subject"]) == ("memory_kill", "protected")
    assert edits(finding) == ["ci memory_max: 27 GiB"]


def test_status_has_each_lanes_and_tenants_waiting_and_amounts(host, monkeypatch):
    monkeypatch.setattr("hosttune.cli.status.open_machine", lambda _: host)
    host.run("apply")
    database = host.strain("prod-db-1", writes=20, memory=900)
    host.strain("sglang", memory=124)
    host.kill(database)
    host.sleep(1)
    for name, percent in {"cpu": 3, "memory": 0, "io": 36}.items():
        text = f"some avg10=1.00 avg60={percent}.00 avg300=2.00 total=5\n"
        read, path = host.files.read, f"{cgroups.ROOT}{database}/{name}.pressure"
        monkeypatch.setattr(host.files, "read", lambda p, t=(read, path, text): _or(p, *t))
    usage = host.json("status")["lanes"][0]["usage"]
    assert usage.pop("tenants")["prod-db-1"] == usage | {"memory_bytes": 900 << 20}
    assert usage == {
        "cpu_waiting": 0.03,
        "memory_waiting": 0,
        "disk_waiting": 0.36,
        "memory_bytes": 1 << 30,
        "read_bytes_per_second": 0,
        "written_bytes_per_second": 20_000_000,
        "kills": 1,
    }
    text = " ".join(host.run("status").stdout.split())
    assert "waiting for CPU 3%, for memory 0%, for disks 36% of the last minute" in text
    assert "using 1 GiB of memory, reads 0 MB/s, writes 20 MB/s, 1 kill" in text
    assert "prod-db-1: waits for CPU 3%" in text and "sglang: waits" not in text


def _or(asked, read, path, text):
    return text if asked == path else read(asked)
