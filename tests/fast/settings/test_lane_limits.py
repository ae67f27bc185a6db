"""`memory_max` outside the slice, `memory_reserved` and `disk_max`."""

import pytest

from hosttune.machine import cgroups
from hosttune.machine.ports import LEDGER_PATH
from hosttune.machine.snapshot import record_machine
from hosttune.passes.apply import apply
from hosttune.passes.request import DAEMON, Request
from tests.fast.box import cli
from tests.fast.passes.test_metrics import figures
from tests.fast.passes.test_ways_back import edit_unit, reload_systemd

GIB = 1 << 30
CI, PROD = "hosttune-ci.slice", "hosttune-prod.slice"
BUILDER, NVME = "buildx_buildkit_ci0", "259:0"
TENANTS = "containers: ['buildx_*', sglang], units: [nginx.service]"
DISK_MAX = "disk_max: {read: 800 MB/s, write: 200 MB/s}"
BOTH = "rbps=800000000 wbps=200000000"
SENSOR = "/sys/class/hwmon/hwmon0/temp1_input"


def lanes(box, ci="", prod="", more=""):
    box.config(
        f"metrics: true\nlanes:\n  prod: {{cores: 0-3, {prod}}}\n"
        f"  ci: {{cores: rest, {ci}}}\n{more}"
    )


def folder(box, name):
    """Of a container, a unit, or a cgroup that is given by its path."""
    if name.endswith(".slice"):
        return cgroups.ROOT + cgroups.slice_cgroup(name)
    if name.startswith("/"):
        return cgroups.ROOT + name
    return cgroups.ROOT + (box.unit(name) if "." in name else box.container(name)).cgroup


def read(box, file, *names):
    files = box.machine().files
    return [files.read(f"{folder(box, name)}/{file}").strip() for name in names]


def gibs(box, file, *names):
    return [text if text == "max" else int(text) / GIB for text in read(box, file, *names)]


def rates(box, name):
    rows = map(str.split, read(box, "io.max", name)[0].splitlines())
    return {disk: " ".join(words[:2]) for disk, *words in rows}


def use(box, sizes):
    box.put({f"{folder(box, name)}/memory.current": int(n * GIB) for name, n in sizes.items()})


def overrides(box):
    paths = box.recording().files
    return [path for path in paths if "/50-Memory" in path or "/50-IO" in path]


def give_own_limit(box, name, memory, swap):
    """As `docker run --memory` does."""
    scope = folder(box, name)
    unit = f"[Scope]\nMemoryMax={memory * GIB}\nMemorySwapMax={swap * GIB}\n"
    box.put({f"/run/systemd/transient/{scope.rpartition('/')[2]}": unit})
    box.put({f"{scope}/memory.max": memory * GIB, f"{scope}/memory.swap.max": swap * GIB})


def about(lines, setting):
    return [line for line in lines if f": {setting} " in line]


@pytest.fixture(autouse=True)
def busy_slices(box):
    box.put({"/proc/meminfo": f"MemTotal: {64 << 20} kB\n"})
    box.start("job", cgroup_parent=CI)
    box.start("model", cgroup_parent=PROD)


# Ceilings.


def test_each_tenant_outside_the_slice_gets_the_ceiling_and_no_swap(box):
    vm = box.start_vm("runner", 77)
    lanes(box, f"memory_max: 8 GiB, vms: [runner], {TENANTS}")
    names = (CI, BUILDER, "sglang", "nginx.service", vm)
    assert f"container {BUILDER}: memory_max none -> 8 GiB (lane ci, config)" in box.apply()
    assert gibs(box, "memory.max", *names, "job", "prod-db-1") == [8] * 5 + ["max"] * 2
    assert gibs(box, "memory.swap.max", *names) == [0] * 5
    assert box.apply() == []
    assert "each has that much for itself" in " ".join(box.run("status").stdout.split())
    box.run("revert")
    assert {*gibs(box, "memory.max", *names), *gibs(box, "memory.swap.max", *names)} == {"max"}
    assert overrides(box) == []


def test_systemd_is_told_nothing_of_a_legacy_gpu_container_or_a_vm(box):
    vm = box.start_vm("runner", 77)
    lanes(box, f"memory_max: 8 GiB, memory_reserved: 1 GiB, {DISK_MAX}, vms: [runner], {TENANTS}")
    note = "is lost for container sglang, vm runner at each reload of systemd"
    assert any(note in line for line in box.apply())
    scopes = {path.split("/")[4] for path in overrides(box) if ".scope.d/" in path}
    assert scopes == {f"docker-{box.container(BUILDER).id}.scope.d"}
    for _ in range(6):  # a reload is no rival
        reload_systemd(box)
        assert gibs(box, "memory.max", BUILDER, "sglang", vm) == [8, "max", "max"]
        lines = box.apply()
        assert gibs(box, "memory.max", "sglang", vm) == [8, 8]
        assert not any("fight" in line for line in lines)


@pytest.mark.parametrize(
    ("own", "limited"), [((2, 2), (2, 2)), ((6, 6), (6, 2)), ((16, 16), (8, 0)), ((8, 0), (8, 0))]
)
@pytest.mark.parametrize("name", [BUILDER, "sglang"])
@pytest.mark.parametrize("loses_ledger", [False, True])
def test_a_containers_own_limit_stays_if_lower_and_comes_back(
    box, name, own, limited, loses_ledger
):
    def in_force():
        return *gibs(box, "memory.max", name), *gibs(box, "memory.swap.max", name)

    give_own_limit(box, name, *own)
    lanes(box, f"memory_max: 8 GiB, {TENANTS}")
    box.apply()
    assert (in_force(), box.apply()) == (limited, [])
    box.put({LEDGER_PATH: None} if loses_ledger else {})
    box.run("revert")
    assert (in_force(), overrides(box)) == (own, [])


def test_no_swap_stays_though_runc_has_not_told_systemd_of_it(box):
    scope = folder(box, BUILDER)
    box.put({f"/run/systemd/transient/{scope.rpartition('/')[2]}": f"[Scope]\nMemoryMax={GIB}\n"})
    box.put({f"{scope}/memory.max": GIB, f"{scope}/memory.swap.max": 0})
    lanes(box, "memory_max: 8 GiB, containers: ['buildx_*']")
    box.apply()
    reload_systemd(box)
    assert (gibs(box, "memory.swap.max", BUILDER), box.apply()) == ([0], [])


def test_a_limit_that_a_tenant_is_given_later_is_its_own(box):
    edit_unit(box, "nginx.service")
    lanes(box, f"memory_max: 8 GiB, {TENANTS}")
    box.apply()
    edit_unit(box, "nginx.service", "MemoryMax=1G")
    box.put({f"{folder(box, 'sglang')}/memory.max": 16 * GIB})
    box.apply()
    assert gibs(box, "memory.max", "nginx.service", "sglang") == [1, 8]
    lanes(box, TENANTS)
    box.apply()
    assert (gibs(box, "memory.max", "nginx.service", "sglang"), overrides(box)) == ([1, 16], [])


def test_a_pin_that_brings_back_a_containers_own_limit_does_not_lift_the_ceiling(box):
    give_own_limit(box, BUILDER, 16, 0)
    lanes(box, f"memory_max: 8 GiB, {TENANTS}")
    box.apply()
    box.edit("cores: 0-3", "cores: 0-5")
    machine, scope = box.machine(), folder(box, BUILDER).rpartition("/")[2]
    pin = machine.containers.pin

    def as_runc_does(*arguments):
        pin(*arguments)
        machine.units.limit_memory(scope, {"memory_max": 16 * GIB})

    machine.containers.pin = as_runc_does
    assert apply(machine, Request(str(box.config_path)), lambda *_: None).failures == []
    assert gibs(box, "memory.max", BUILDER) == [8]


def test_a_tenant_that_needs_more_with_its_swap_waits_alone(box):
    use(box, {BUILDER: 5})
    box.put({f"{folder(box, BUILDER)}/memory.swap.current": 4 * GIB})
    lanes(box, f"memory_max: 8 GiB, {TENANTS}")
    assert "deferred: it uses 9 GiB now, so this would kill something" in box.apply(code=3)[-1]
    assert gibs(box, "memory.max", BUILDER, CI) == ["max", 8]


def test_a_named_slice_has_one_ceiling_unless_another_lane_is_in_it(box):
    lanes(box, "memory_max: 8 GiB, units: [system.slice], containers: ['buildx_*']")
    box.apply()
    assert gibs(box, "memory.max", "system.slice", BUILDER) == [8, "max"]
    box.edit("cores: 0-3,", "cores: 0-3, containers: ['prod-*']")
    box.apply()
    assert gibs(box, "memory.max", "system.slice", BUILDER, "prod-db-1") == ["max", 8, "max"]
    assert "does not cover system.slice" in " ".join(box.json("check")["notes"])


def test_the_slices_of_a_renamed_lane_share_its_ceiling(box):
    old, new = CI, "hosttune-builds.slice"
    box.start("next", cgroup_parent=new)
    use(box, {old: 6})
    box.config("lanes: {builds: {cores: rest, memory_max: 8 GiB, former_names: [ci, prod]}}")
    box.apply()
    assert gibs(box, "memory.max", old, new) == [8, 2]
    use(box, {old: 0, new: 1.5})
    box.run("check")
    assert (box.apply(), gibs(box, "memory.max", old, new)) == ([], [7, 8])


def test_the_daemons_pass_for_one_container_limits_it_and_leaves_the_others(box):
    lanes(box, f"memory_max: 8 GiB, {DISK_MAX}, {TENANTS}")
    box.apply()
    box.start("buildx_2")
    ids, said = frozenset({box.container("buildx_2").id}), []
    request = Request(str(box.config_path), frozenset({"containers"}), ids, DAEMON)
    apply(box.machine(), request, lambda _, line: said.append(line))
    assert said[1:] == [
        f"container buildx_2: {change} (lane ci, new)"
        for change in (
            "memory_max none -> 8 GiB",
            "disk_max.read none -> 800 MB/s",
            "disk_max.write none -> 200 MB/s",
        )
    ]
    assert (gibs(box, "memory.max", BUILDER), rates(box, BUILDER)) == ([8], {NVME: BOTH})
    assert box.apply() == []


def test_limits_outlast_a_release_of_the_pins_and_need_no_docker_to_stay_or_go(box):
    lanes(box, f"memory_max: 8 GiB, {TENANTS}")
    box.apply()
    builder = folder(box, BUILDER).removeprefix(cgroups.ROOT)
    box.run("pause", "1h", "--release", "containers,units")
    box.apply()
    assert gibs(box, "memory.max", builder, "nginx.service") == [8, 8]
    box.run("resume")
    box.stop_docker()
    assert "a new container may lack its lane's limits" in box.apply("--only", "memory", code=3)[-1]
    assert gibs(box, "memory.max", builder) == [8]
    box.run("pause", "1h", "--release", "memory")
    assert (gibs(box, "memory.max", builder), overrides(box)) == (["max"], [])


def test_a_container_without_the_controller_is_a_failure(box):
    lanes(box, f"memory_max: 8 GiB, {TENANTS}")
    machine, missing = box.machine(), f"{folder(box, 'sglang')}/memory."
    read = machine.files.read
    machine.files.read = lambda path: None if path.startswith(missing) else read(path)
    (error,) = apply(machine, Request(str(box.config_path)), lambda *_: None).errors
    assert error.startswith("container sglang: memory_max") and "No such file" in error


# Reservations.

RESERVED = "memory_reserved: 32 GiB, containers: [sglang]"
ABOVE = ("hosttune.slice", "system.slice")


def test_the_slices_above_grant_little_more_than_the_lane_uses(box):
    use(box, {PROD: 4, "sglang": 10})
    lanes(box, prod=RESERVED)
    assert "unit system.slice: memory_reserved none -> 12 GiB (lane prod, config)" in box.apply()
    assert gibs(box, "memory.min", PROD, "sglang", *ABOVE, CI) == [32, 32, 6, 12, 0]
    assert box.json("status")["lanes"][0]["memory_reserved_bytes"] == 32 * GIB
    assert figures(box)["hosttune_lane_memory_reserved_bytes", "prod"] == 32 * GIB
    for sizes, grants in [((5, 9), [6, 12]), ((0, 20), [0, 22]), ((0, 50), [0, 32])]:
        use(box, dict(zip((PROD, "sglang"), sizes, strict=True)))
        box.run("check")
        assert (box.apply(), gibs(box, "memory.min", *ABOVE)) == ([], grants)
    box.put({f"{folder(box, 'system.slice')}/memory.min": 0})
    assert box.apply() == ["unit system.slice: memory_reserved none -> 32 GiB (lane prod, drift)"]
    box.run("revert")
    assert (gibs(box, "memory.min", PROD, "sglang", *ABOVE), overrides(box)) == ([0] * 4, [])


def test_a_grant_comes_on_top_of_what_a_slice_grants_to_others(box):
    edit_unit(box, "system.slice", "MemoryMin=8G")
    use(box, {"sglang": 10})
    lanes(box, prod="memory_reserved: 32 GiB, containers: [sglang]")
    box.apply()
    assert (gibs(box, "memory.min", "system.slice"), box.apply()) == ([20], [])


def test_the_tenants_share_one_reservation_and_each_lane_has_its_own(box):
    use(box, {PROD: 12, "sglang": 36, BUILDER: 8})
    lanes(box, "memory_reserved: 8 GiB, containers: ['buildx_*']", RESERVED)
    box.apply()
    assert gibs(box, "memory.min", PROD, "sglang", BUILDER, *ABOVE) == [8, 24, 8, 10, 34]


@pytest.mark.parametrize(
    ("ci", "cause"),
    [
        ("memory_reserved: 33 GiB", "the reservations add up to 65 GiB, and the host has 64 GiB"),
        ("memory_reserved: 4 GiB, memory_max: 2 GiB", "above the lane's ceiling of 2 GiB"),
        ("disk_max: 200 MB/s", "names neither read nor write"),
        ("disk_max: {}", "names neither read nor write"),
        ("disk_max: {wirte: 200 MB/s}", "unknown key"),
        ("disk_max: {write: 200}", "no unit"),
        ("disk_max: {write: 200 Mb/s}", "bits or bytes"),
        ("disk_max: {write: 5 kB/s}", "not between"),
    ],
)
def test_what_cannot_be_had_is_refused(box, ci, cause):
    lanes(box, ci, RESERVED)
    assert cause in box.apply(code=2)[0]


@pytest.mark.parametrize(
    ("mount", "said"),
    [
        ("tank /tank zfs rw", "disk_max.write of lane ci does not bind on ZFS"),
        ("tank /tank zfs rw", "memory_reserved of lane prod does not cover files on ZFS"),
        ("/dev/sda1 /a ext4 rw,data=journal", "buffered writes on ext4 with data=journal"),
        ("cgroup2 /sys/fs/cgroup cgroup2 rw", "covers nothing in a slice"),
    ],
)
def test_where_a_limit_cannot_bind_it_is_said_once_and_a_snapshot_knows(box, mount, said):
    box.put({"/proc/mounts": f"{mount} 0 0\n"})
    box.save(record_machine(box.machine(), (), ())[0])
    lanes(box, DISK_MAX, RESERVED)
    assert any(said in line for line in box.apply())
    assert box.apply() == []
    assert any(said in note for note in box.json("check")["notes"])


# Disks.


def add_disk(box, name, number, **files):
    files = {"dev": number, **{name.replace("_", "/"): text for name, text in files.items()}}
    box.put({f"/sys/block/{name}/{file}": f"{text}\n" for file, text in files.items()})


def test_every_disk_is_limited_healed_and_released(box):
    add_disk(box, "sda", "8:0")
    lanes(box, f"{DISK_MAX}, {TENANTS}")
    names = (CI, BUILDER, "sglang", "nginx.service")
    assert len(about(box.apply(), "disk_max.write")) == len(names)
    assert [rates(box, name) for name in names] == [{NVME: BOTH, "8:0": BOTH}] * 4
    assert box.apply() == []
    assert box.json("status")["lanes"][1]["disk_max_write_bytes_per_second"] == 200e6
    assert figures(box)["hosttune_lane_disk_max_read_bytes_per_second", "ci"] == 800e6
    box.put({f"{folder(box, CI)}/io.max": f"8:0 {BOTH}\n{NVME} rbps=800000000 wbps=max\n"})
    assert box.apply() == [f"unit {CI}: disk_max.write none -> 200 MB/s (lane ci, drift)"]
    box.edit(DISK_MAX, "disk_max: none")
    box.apply()
    assert ([rates(box, name) for name in names], overrides(box)) == ([{}] * 4, [])


def test_the_limit_follows_a_disk_that_comes_and_goes(box):
    lanes(box, "disk_max: {write: 200 MB/s}")
    box.apply()
    stored = box.unit(CI).disk_limits
    add_disk(box, "sda", "8:0")
    assert box.apply() == [f"unit {CI}: disk_max.write none -> 200 MB/s (lane ci, hardware)"]
    box.put({"/sys/block/sda/dev": None})
    assert box.apply() == [f"unit {CI}: disk_max.write 200 MB/s -> none (lane ci, hardware)"]
    assert (box.unit(CI).disk_limits, box.apply()) == (stored, [])
    box.put({"/sys/block/nvme0n1/dev": None})
    assert "the host has no local disk" in box.apply(code=3)[-1]


def test_a_stack_is_limited_where_a_request_still_has_its_owner(box):
    add_disk(box, "dm-0", "254:0", dm_uuid="LVM-secret")
    add_disk(box, "dm-1", "254:1", dm_uuid="CRYPT-LUKS2-secret")
    add_disk(box, "md0", "9:0", md_level="raid1")
    add_disk(box, "md1", "9:1", md_level="raid5")
    add_disk(box, "loop0", "7:0")
    add_disk(box, "zram0", "252:0")
    add_disk(box, "sdb", "8:16", size=0)
    box.save(record_machine(box.machine(), (), ())[0])
    assert "secret" not in box.path.read_text()
    lanes(box, DISK_MAX)
    box.apply()
    writes = "rbps=max wbps=200000000"
    assert rates(box, CI) == {NVME: BOTH, "254:1": writes, "9:1": writes}
    assert all(f"/dev/block/{NVME} " in line for line in box.unit(CI).disk_limits)
    box.put({LEDGER_PATH: None})
    box.config_path.unlink()
    box.run("revert", code=3)
    assert rates(box, CI) == {}


@pytest.mark.parametrize("name", [BUILDER, "nginx.service"])
def test_a_tenants_own_rates_stay_if_lower_and_come_back(box, name):
    own = f"{NVME} rbps=5000000 wbps=900000000 riops=70 wiops=max"
    edit_unit(box, "nginx.service", "IOReadIOPSMax=/srv 70")
    box.put({f"{folder(box, name)}/io.max": own})
    lanes(box, f"{DISK_MAX}, {TENANTS}")
    box.apply()
    assert read(box, "io.max", name) == [own.replace("900", "200")]
    assert box.unit("nginx.service").disk_limits == ()
    box.run("revert")
    assert read(box, "io.max", name) == [own]


PROFILES = """profiles:
  night: {lanes: {ci: {disk_max: none}}}
  office: {lanes: {ci: {disk_max: {write: 50 MB/s}}}}
  hot:
    when: {cpu_above: 85 C, until_below: 75 C}
    lanes: {ci: {disk_max: {read: 900 MB/s, write: 20 MB/s}}}
"""


@pytest.mark.parametrize("order", [1, -1], ids=["gains", "loses"])
def test_a_service_keeps_its_rates_as_it_gains_or_loses_a_limit_of_its_own(box, order):
    lanes(box, f"{DISK_MAX}, {TENANTS}")
    for lines in [(), ("IOReadIOPSMax=/srv 70",)][::order]:
        edit_unit(box, "nginx.service", *lines)
        box.apply()
        assert (rates(box, "nginx.service"), box.apply()) == ({NVME: BOTH}, [])
    box.run("revert")
    assert rates(box, "nginx.service") == {}


def test_a_profile_changes_one_direction_or_lifts_both(box):
    lanes(box, f"{DISK_MAX}, {TENANTS}", more=PROFILES)
    box.apply()
    line = f"container {BUILDER}: disk_max.write 200 MB/s -> 50 MB/s (lane ci, profile)"
    assert line in box.run("profile", "on", "office").stderr.splitlines()
    assert rates(box, CI) == rates(box, BUILDER) == {NVME: "rbps=800000000 wbps=50000000"}
    box.run("profile", "auto", "office")
    assert rates(box, CI) == rates(box, BUILDER) == {NVME: BOTH}
    box.run("profile", "on", "night")
    assert rates(box, CI) == rates(box, BUILDER) == {}


def test_heat_only_lowers_a_rate_even_in_a_pause(box):
    lanes(box, f"{DISK_MAX}, {TENANTS}", more=PROFILES)
    box.apply()
    box.run("pause", "1h")
    box.put({SENSOR: 99_000})
    box.apply()
    assert rates(box, CI) == rates(box, BUILDER) == {NVME: "rbps=800000000 wbps=20000000"}
    box.run("resume")
    box.run("profile", "off", "hot")
    assert rates(box, CI) == rates(box, BUILDER) == {NVME: BOTH}
    box.run("revert")
    assert rates(box, CI) == rates(box, BUILDER) == {}


def test_a_kernel_without_the_io_controller_is_an_error(box):
    box.put({cgroups.CONTROLLERS: "cpuset memory\n"})
    lanes(box, DISK_MAX)
    assert "disk_max needs the io controller" in box.apply(code=3)[-1]


def test_a_snapshot_of_a_limited_host_matches_its_config(box):
    give_own_limit(box, BUILDER, 16, 16)
    use(box, {PROD: 4, "sglang": 10})
    lanes(box, f"memory_max: 8 GiB, {DISK_MAX}, containers: ['buildx_*']", RESERVED)
    box.apply()
    box.save(record_machine(box.machine(), (), ())[0])
    box.run("check")
    box.run("revert")
    assert gibs(box, "memory.max", BUILDER) == [16]


def test_init_suggests_the_keys(box):
    draft = cli("init", "--machine", box.path).stdout
    assert "# memory_reserved: 16 GiB" in draft and f"# {DISK_MAX}" in draft
