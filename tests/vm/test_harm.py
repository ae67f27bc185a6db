"""Writes that would put a tenant in the wrong place, against real systemd and Docker."""

from tests.vm.guest import ALL_CPUS, CONFIG
from tests.vm.hosts import apply, capped, config

DB_UNIT = "[Service]\nExecStart=sleep inf\n"


def test_system_slice_is_pinned_around_another_lanes_tenants(guest):
    guest.container("web")
    guest.write("/etc/systemd/system/lab-db.service", DB_UNIT)
    guest.config(
        "version: 1\nlanes:\n"
        "  protected: {cores: [0], containers: [web], units: [lab-db.service]}\n"
        "  ci: {cores: rest, max_frequency: 4.5 GHz, units: [system.slice]}\n"
    )
    apply(guest)
    guest.sh("systemctl start lab-db.service")
    assert guest.container_cpus("web") == guest.unit_cpus("lab-db.service") == "0-1"
    assert guest.unit_cpus("system.slice") == guest.unit_cpus("docker.service") == ALL_CPUS
    assert guest.unit_cpus("dbus.service") == "2-7"
    assert apply(guest) == []
    guest.hosttune("revert")
    assert guest.unit_cpus("dbus.service") == ALL_CPUS


def test_a_renamed_lane_keeps_its_jobs_in_place_and_capped(guest):
    guest.container("job", "--restart=always")
    guest.config(config("[0]"))
    apply(guest)
    guest.service("lab-job", "Slice=hosttune-ci.slice")
    guest.config(config("[3]").replace("  ci:", "  builds:"))

    assert "stays where it is until it empties" in "\n".join(apply(guest, code=3))
    assert guest.unit_cpus("lab-job.service") == guest.container_cpus("job") == "2-7"
    assert guest.caps() == capped(*range(2, 8))

    guest.sh("systemctl stop lab-job.service docker.service")
    guest.config(config("[3]").replace("  ci:", "  third:"))
    log = "\n".join(apply(guest, code=3))
    assert "container job of lane third was not moved off them" in log
    assert "unit hosttune-ci.slice" in log and "until it empties" not in log
    assert guest.caps() == capped(*range(2, 8))


def test_install_shows_its_changes_and_another_config_is_warned_of(guest):
    guest.podman()
    guest.container("llm", "--env=NVIDIA_VISIBLE_DEVICES=all", engine="podman")
    guest.container("plain", engine="podman")
    guest.container("no-gpu", "--runtime=nvidia", "--env=NVIDIA_VISIBLE_DEVICES=void")
    guest.config(config("[0]", containers=False))
    shown = guest.hosttune("install").stderr
    assert "cpus 2-7: max_frequency uncapped -> 4.5 GHz (lane ci, config)" in shown

    guest.write("/etc/hosttune/other.yaml", config("0-1", containers=False))
    warning = apply(guest, "-c", "/etc/hosttune/other.yaml")[-1]
    assert warning.startswith(f"warning: the installed units apply {CONFIG}")

    # Units for another config need a reload, and hosttune does not talk to Podman here.
    refusal = guest.hosttune("install", "-c", "/etc/hosttune/other.yaml", code=2).stderr
    llm = guest.sh("podman inspect --format '{{.Id}}' llm").stdout[:12]
    assert f"from their GPUs: Podman container {llm};" in refusal
