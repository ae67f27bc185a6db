"""A lane's slice on a real kernel: its memory ceiling, and its former names."""

from tests.vm.hosts import apply, unit_property

CI_SLICE = "--cgroup-parent=hosttune-ci.slice"
LIMIT = "/sys/fs/cgroup/hosttune.slice/hosttune-ci.slice/memory.max"


def lanes(ci, name="ci", protected="[0]"):
    both = f"protected: {{cores: {protected}}}, {name}: {{cores: rest, {ci}}}"
    return f"version: 1\nlanes: {{{both}}}\n"


def holding(megabytes):
    return ["sh", "-c", f"dd if=/dev/zero bs={megabytes}M count=1 | sleep inf"]


def test_a_runaway_job_is_killed_and_production_is_not(guest):
    guest.container("web", "--cgroup-parent=hosttune-protected.slice", command=holding(200))
    guest.container("job", CI_SLICE, command=holding(100))
    guest.until(lambda: int(guest.read(LIMIT.replace("max", "current"))) > 100 << 20)
    guest.config(lanes("memory_max: 64 MiB"))
    assert "deferred: the slice uses" in apply(guest, code=3)[-1]
    assert guest.read(LIMIT) == "max\n"

    guest.sh("docker rm --force job")
    assert apply(guest) == ["unit hosttune-ci.slice: memory_max none -> 64 MiB (lane ci, config)"]
    assert guest.read(LIMIT) == f"{64 << 20}\n"
    runaway = (
        f"docker run --rm --network host {CI_SLICE} busybox dd if=/dev/zero of=/dev/null bs=3G"
    )
    assert guest.sh(f"{runaway} count=1", check=False).returncode == 137
    assert "dd if=/dev/zero bs=200M" in guest.sh("pgrep -ax dd").stdout
    (kill,) = apply(guest)
    assert "the kernel killed dd" in kill and kill.endswith("(lane ci)")
    assert apply(guest) == []

    guest.hosttune("revert")
    assert guest.read(LIMIT) == "max\n"
    assert unit_property(guest, "hosttune-ci.slice", "MemoryMax") == "infinity"


def test_a_lane_is_renamed_while_jobs_run_and_start_under_its_old_slice(guest):
    guest.config(lanes(""))
    apply(guest)
    look = "grep Cpus_allowed_list /proc/self/status"
    guest.container("long", CI_SLICE, command=["sh", "-c", f"while :; do {look}; sleep 0.1; done"])
    jobs = f"while :; do systemd-run -qP --slice hosttune-ci.slice {look}; done >/tmp/jobs"
    guest.service("lab-jobs.service", command=["bash", "-c", jobs])

    def seen():
        return guest.sh("cat /tmp/jobs; docker logs long").stdout.split()[1::2]

    guest.until(lambda: guest.sh("cat /tmp/jobs", check=False).stdout)
    guest.config(lanes("former_names: [ci]", name="builds"))
    assert apply(guest) == [
        "unit hosttune-builds.slice: cpus unpinned -> 2-7 (lane builds, config)"
    ]
    started = guest.read("/tmp/jobs").count("\n")
    guest.until(lambda: guest.read("/tmp/jobs").count("\n") > started + 2)
    assert {*seen()} == {"2-7"}

    guest.config(lanes("former_names: [ci]", name="builds", protected="0-1"))
    apply(guest)
    guest.becomes(lambda: guest.read("/tmp/jobs").split()[-1], "4-7")
    assert guest.container_cpus("long") == "4-7"
    assert {*seen()} == {"2-7", "4-7"}
