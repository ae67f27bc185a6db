"""Containers and units, read back from their cgroups."""

from tests.vm.guest import ALL_CPUS
from tests.vm.hosts import LEGACY_GPU, apply, capped, config, set_cap, stored, unit_property


def memory_nodes(guest, cgroup):
    return guest.read(f"/sys/fs/cgroup/{cgroup}/cpuset.mems.effective").strip()


def test_a_parent_slice_that_defeats_a_pin_is_a_failure(guest):
    guest.container("job")
    guest.config(config("[0]"))
    guest.sh("systemctl set-property --runtime system.slice AllowedCPUs=0-3")
    assert "held on 2-3 by system.slice, which allows only 0-3" in apply(guest, code=3)[-1]
    assert "by system.slice" in guest.hosttune("check", code=3).stderr

    guest.sh("systemctl set-property --runtime system.slice AllowedCPUs=0-7")
    assert apply(guest) == []
    assert guest.container_cpus("job") == "2-7"


def test_a_legacy_gpu_container_is_pinned_without_docker(guest):
    guest.container("web", *LEGACY_GPU, "--cpuset-cpus=4-5")
    guest.config(config("[0]"))
    since = guest.sh("echo $EPOCHSECONDS").stdout.strip()
    assert "cgroup_parent: hosttune-protected.slice" in apply(guest)[0]
    assert (guest.container_cpus("web"), stored(guest, "web")) == ("0-1", "4-5")

    guest.sh("systemctl daemon-reload")
    guest.container("bystander")
    assert guest.container_cpus("web") == "4-5"
    assert apply(guest) == ["container web: cpus 4-5 -> 0-1 (lane protected, drift)"]
    assert guest.container_cpus("web") == "0-1"
    events = f"docker events --since {since} --until $((EPOCHSECONDS + 1)) --filter event=update"
    assert guest.sh(events).stdout == ""


def test_memory_nodes_stopped_containers_and_release(guest):
    job = guest.container("job")
    guest.sh("docker create --name job-later --network host --stop-signal KILL busybox sleep inf")
    guest.service("lab-build.service")
    lane = (
        "{cores: {numa: 1}, memory_nodes: local, containers: ['job*'], units: [lab-build.service]}"
    )
    guest.config(f"version: 1\nlanes:\n  far: {lane}\n")
    apply(guest)
    guest.sh("docker start job-later")
    assert guest.container_cpus("job-later") == guest.unit_cpus("lab-build.service") == "4-7"
    cgroups = [f"system.slice/docker-{job}.scope", "system.slice/lab-build.service"]
    assert [memory_nodes(guest, cgroup) for cgroup in cgroups] == ["1", "1"]
    assert unit_property(guest, "hosttune-far.slice", "AllowedMemoryNodes") == "1"

    guest.config("version: 1\nlanes:\n  near: {cores: [0]}\n")
    apply(guest)
    assert guest.container_cpus("job") == guest.unit_cpus("lab-build.service") == ALL_CPUS
    assert [memory_nodes(guest, cgroup) for cgroup in cgroups] == ["0-1", "0-1"]
    assert unit_property(guest, "lab-build.service", "AllowedCPUs") == ""
    assert apply(guest) == []


def test_a_slice_holds_its_containers_and_commands(guest):
    guest.config(config("[0]", containers=False))
    assert "hosttune apply" in guest.hosttune("run", "ci", "--", "true", code=125).stderr
    apply(guest)
    first = "grep Cpus_allowed_list /proc/self/status; exec sleep inf"
    guest.container("anything", "--cgroup-parent=hosttune-ci.slice", command=["sh", "-c", first])
    guest.becomes(lambda: guest.sh("docker logs anything").stdout.split()[1:], ["2-7"])

    script = "id -un; grep Cpus_allowed_list /proc/self/status; cat; echo '$HOME %n'; exit 7"
    run = 'taskset -c 0 hosttune run ci --user tester -- sh -c "$SCRIPT"'
    guest.write("/run/hosttune/script", script)
    result = guest.sh(f"SCRIPT=$(</run/hosttune/script); {run}", check=False, input="typed\n")
    assert result.stdout.split() == ["tester", "Cpus_allowed_list:", "2-7", "typed", "$HOME", "%n"]
    assert result.returncode == 7
    signalled = "hosttune run ci -- sh -c 'kill -PIPE $$' || echo $?"
    assert guest.sh(signalled).stdout == "141\n"

    guest.config(config("0-1", containers=False))
    guest.sh("systemd-run --unit lab-typo --slice hosttune-cj.slice sleep inf")
    assert "hosttune-cj.slice holds processes but belongs to no lane" in apply(guest, code=3)[-1]
    assert (guest.container_cpus("anything"), stored(guest, "anything")) == ("4-7", "")
    assert guest.caps() == capped(4, 5, 6, 7)


def test_a_job_container_can_get_its_lane_and_check_the_caps(guest):
    guest.config(config("[0]", containers=False))
    apply(guest, "--only", "frequency")
    set_cap(guest, 2_000_000, 7)
    state = ["/etc/hosttune", "/var/lib/hosttune", "/run/hosttune"]
    # The image has no Python, so it borrows the guest's.
    mounts = [f"{path}:{path}" for path in (*state, "/usr", "/opt/hosttune")]
    mounts += ["/usr/lib:/lib", "/usr/lib64:/lib64"]
    volumes = " ".join(f"-v {mount}:ro" for mount in mounts)
    job = "PATH=/opt/hosttune/bin; hosttune get ci; hosttune check --only frequency"
    run = f"docker run --rm --network host --user 1000 --cpuset-cpus 0 {volumes} busybox"
    result = guest.sh(f"{run} sh -c '{job}'", check=False)
    drift = "cpus 7: max_frequency 2 GHz -> 4.5 GHz (lane ci, drift)"
    assert (result.stdout.splitlines(), result.stderr, result.returncode) == (["2-7", drift], "", 1)


def test_podman_through_its_docker_socket(guest):
    def run(*words):
        return guest.sh(f"DOCKER_HOST={host} hosttune {' '.join(words)}").stderr

    def kernel_cpus():
        pid = "$(podman inspect --format '{{.State.Pid}}' job)"
        return guest.sh(f"grep Cpus_allowed_list /proc/{pid}/status").stdout.split()[-1]

    host = guest.podman()
    guest.container("job", "--restart=unless-stopped", "--memory=64m", engine="podman")
    guest.config(config("[0]"))
    assert "container job: cpus 0-7 -> 2-7" in run("apply")
    assert kernel_cpus() == "2-7"
    assert run("apply") == ""
    kept = "podman inspect --format '{{.HostConfig.RestartPolicy.Name}} {{.HostConfig.Memory}}' job"
    assert guest.sh(kept).stdout.split() == ["unless-stopped", str(64 << 20)]
    assert "job still runs, but not under this engine" in guest.hosttune("revert", code=3).stderr
    assert kernel_cpus() == "2-7"
    guest.write("/etc/default/hosttune", f"DOCKER_HOST={host}\n")
    guest.hosttune("revert")
    assert kernel_cpus() == ALL_CPUS
