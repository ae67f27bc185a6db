"""Limits on memory and disks, in a lane's slice and outside it, as the kernel has them."""

import json

from tests.vm import rivals
from tests.vm.hosts import LEGACY_GPU, apply, stored, unit_property
from tests.vm.scarcity import CGROUPS, MIB, disk, mapped, swap

CI = "hosttune.slice/hosttune-ci.slice"
DROP_INS = "grep -rE '^(Memory(Max|Min|SwapMax)|IO.*Max)=' /run/systemd/{system.control,transient}"


def lanes(protected, ci):
    both = f"protected: {{cores: [0], {protected}}}, ci: {{cores: rest, {ci}}}"
    return f"version: 1\nlanes: {{{both}}}\n"


def scope(container_id):
    return f"system.slice/docker-{container_id}.scope"


def read(guest, name, *cgroups):
    """That file of each cgroup."""
    script = "".join(f'echo "$(<{CGROUPS}/{cgroup}/{name})"; echo %\n' for cgroup in cgroups)
    return guest.sh(script).stdout.split("\n%\n")[:-1]


def test_the_daemon_gives_each_new_tenant_the_ceiling_and_names_whom_it_kills(guest):
    ceiling = str(64 * MIB)
    gpu = guest.container("job-gpu", *LEGACY_GPU)
    guest.config(lanes("", "containers: ['job*'], memory_max: 64 MiB") + "metrics: true\n")
    rivals.install_daemon(guest)
    small = guest.container("job-small", "--memory=32m", "--memory-swap=32m")
    large = guest.container("job-large", "--memory=1g")
    scopes = [*map(scope, (gpu, small, large))]
    guest.becomes(lambda: read(guest, "memory.max", *scopes), [ceiling, str(32 * MIB), ceiling])
    guest.becomes(lambda: read(guest, "memory.swap.max", *scopes), ["0"] * 3)
    assert unit_property(guest, f"docker-{gpu}.scope", "MemoryMax") == "infinity"
    assert stored(guest, "job-large", "Memory") == str(1 << 30)

    guest.sh("systemctl daemon-reload")
    guest.becomes(lambda: read(guest, "memory.max", scope(gpu), scope(large)), [ceiling] * 2, 25)
    with swap(guest):
        runaway = "docker exec job-large dd if=/dev/zero of=/dev/null bs=128M count=1"
        assert guest.sh(runaway, check=False).returncode == 137
    guest.sh("systemctl reload hosttune-daemon")
    counter = 'hosttune_lane_memory_kills_total{lane="ci"} 1.0'
    guest.until(lambda: counter in guest.read("/var/lib/hosttune/hosttune.prom"))
    changes = json.loads(guest.hosttune("history", "--format", "json").stdout)["changes"]
    kill = [change for change in changes if change["setting"] == "kill"][-1]
    assert (kill["kind"], kill["target"], kill["lane"]) == ("memory", "job-large", "ci")
    assert kill["old"].startswith("dd (pid ")

    guest.hosttune("revert")
    guest.sh("systemctl daemon-reload")
    assert read(guest, "memory.max", *scopes) == ["max", str(32 * MIB), str(1 << 30)]
    assert read(guest, "memory.swap.max", *scopes) == ["max", "0", str(1 << 30)]


def test_a_reservation_is_granted_all_the_way_up_and_leaves_nothing_behind(guest):
    holding = ["sh", "-c", "dd if=/dev/zero bs=40M count=1 | sleep inf"]
    web = scope(guest.container("web", command=holding))
    guest.service("lab-db.service", "Slice=hosttune-protected.slice", command=holding)
    holders = (web, "hosttune.slice/hosttune-protected.slice")
    above = ("system.slice", "hosttune.slice")
    guest.until(lambda: min(map(int, read(guest, "memory.current", *holders))) > 40 * MIB)
    found = guest.sh(DROP_INS, check=False).stdout
    guest.config(lanes("containers: [web], memory_reserved: 256 MiB", ""))
    apply(guest)
    assert read(guest, "memory.min", *holders) == [str(256 * MIB)] * 2
    assert all(40 * MIB < int(grant) < 80 * MIB for grant in read(guest, "memory.min", *above))
    assert apply(guest) == []

    guest.hosttune("revert")
    assert read(guest, "memory.min", *holders, *above) == ["0"] * 4
    assert guest.sh(DROP_INS, check=False).stdout == found
    assert unit_property(guest, "system.slice", "NeedDaemonReload") == "no"


def test_doctor_finds_a_database_on_the_ext4_of_a_lane_with_a_write_limit(guest):
    def suffering():
        result = guest.sh("hosttune doctor --format json", check=False)
        findings = json.loads(result.stdout)["findings"]
        return [each["subject"] for each in findings if each["check"] == "shared-journal"]

    guest.container("job")
    for name, path in {"db-in-layer": "/log", "db-in-memory": "/dev/shm/log"}.items():
        guest.container(name, command=("sh", "-c", f"exec sleep inf 3>>{path}"))
    guest.config(lanes("containers: ['db*']", "containers: [job], disk_max: {write: 50 MB/s}"))
    assert suffering() == ["db-in-layer"]


def test_each_disk_is_limited_once_as_it_comes_and_goes(guest):
    def limited(*cgroups):
        """By disk, the limits on reads and on writes."""
        tables = (map(str.split, text.splitlines()) for text in read(guest, "io.max", *cgroups))
        return [{row[0]: " ".join(row[1:3]) for row in table} for table in tables]

    def seconds_to_write(number):
        write = f"dd if=/dev/zero of=/dev/dm-{number.split(':')[1]} bs=256K count=16 oflag=direct"
        said = guest.sh(f"systemd-run -qP --slice hosttune-ci.slice {write}").stderr
        return float(said.split(" s, ")[0].split()[-1])

    both, root = "rbps=50000000 wbps=1000000", guest.read("/sys/block/vda/dev").strip()
    job = scope(guest.container("job"))
    # As runc does for --device-read-bps, which the guest's `docker` command drops.
    guest.sh(f"echo {root} rbps={10 * MIB} >{CGROUPS}/{job}/io.max")
    guest.service("lab-job.service", "Slice=hosttune-ci.slice")
    guest.config(lanes("", "containers: [job], disk_max: {read: 50 MB/s, write: 1 MB/s}"))
    cipher = (
        f"aes-xts-plain64 {'0123456789abcdef' * 2}{'fedcba9876543210' * 2} 0 /dev/labdisk 32768"
    )
    with (
        disk(guest) as plain,
        mapped(guest, "lab-lvm", "LVM-lab", "linear", "/dev/labdisk 0") as linear,
        mapped(guest, "lab-luks", "CRYPT-PLAIN-lab", "crypt", cipher) as crypt,
    ):
        apply(guest)
        lanes_own = {root: both, plain: both, crypt: "rbps=max wbps=1000000"}
        jobs_own = lanes_own | {root: f"rbps={10 * MIB} wbps=1000000"}
        assert limited(CI, job) == [lanes_own, jobs_own]
        assert min(map(seconds_to_write, (linear, crypt))) > 3.5
        guest.sh("systemctl daemon-reload")
        assert apply(guest) == []
    apply(guest)
    assert unit_property(guest, "hosttune-ci.slice", "IOWriteBandwidthMax").split() == [
        f"/dev/block/{root}",
        "1000000",
    ]

    guest.hosttune("revert")
    assert limited(CI, job) == [{}, {root: f"rbps={10 * MIB} wbps=max"}]
    assert "hosttune-ci" not in guest.sh(DROP_INS, check=False).stdout
