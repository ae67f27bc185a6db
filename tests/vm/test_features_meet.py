"""Features that are used together, or with a typo. A set-up is dear, so each test has several."""

import json

from hosttune.install.unit_files import DAEMON
from tests.vm.guest import ALL_CPUS
from tests.vm.hosts import TEMPERATURE, apply, capped, config, set_cap, set_gpu, stored
from tests.vm.strangers import LANE, OPEN

PROJECT_LABEL = "com.docker.compose.project"
IN_PROD = f"--label={PROJECT_LABEL}=prod"
CI_SLICE = "hosttune-ci.slice"
EXCLUSIVE = f"""\
version: 1
metrics: true
lanes:
  protected:
    cores: [0]
    exclusive: true
    containers: [{{label: {PROJECT_LABEL}=prod}}]
    units: [lab-api.service]
  ci: {{cores: rest, max_frequency: 4.5 GHz, containers: ["job*"]}}
"""
HEAT = """\
version: 1
lanes:
  slow: {cores: [0], max_frequency: 2.2 GHz}
  ci: {cores: rest, max_frequency: 4.5 GHz, containers: ["job*"]}
gpus:
  0: {power_limit: 400 W}
  1: {power_limit: 550 W}
profiles:
  hot:
    when: {cpu_above: 85 C, until_below: 75 C}
    lanes: {slow: {max_frequency: 3 GHz}, ci: {max_frequency: 3 GHz}}
    gpus: {all: {power_limit: 450 W}}
  sprint:
    lanes: {ci: {max_frequency: none}}
"""


def report(guest, *words, code=0):
    return json.loads(guest.hosttune(*words, "--format=json", code=code).stdout)


def test_a_move_waits_for_docker_and_nothing_else_shifts_production(guest):
    def lanes():
        """The caps, then the CPUs of a tenant, a lane's slice, a stranger and new interrupts."""
        units = map(guest.unit_cpus, ("lab-api.service", CI_SLICE, "ssh.service"))
        return guest.caps(), *units, guest.read("/proc/irq/default_smp_affinity").strip()

    guest.container("web", IN_PROD, "--restart=always")
    guest.service("lab-api.service")
    guest.service("lab-build.service", f"Slice={CI_SLICE}")
    guest.config(EXCLUSIVE)
    apply(guest)
    before = (capped(*range(2, 8)), LANE, OPEN, OPEN, "fc")
    assert lanes() == before

    guest.hosttune("pause", "1h", "--release", "vms")
    assert (lanes(), guest.container_cpus("web")) == (before, LANE)
    guest.hosttune("resume")

    guest.sh("systemctl stop docker.service")
    guest.config(EXCLUSIVE.replace("[0]", "[3]"))
    said = "\n".join(apply(guest, code=3))
    assert "the edit waits" in said and "container web" in said
    assert lanes() == before

    guest.sh("systemctl start docker.service")
    assert guest.container_cpus("web") == LANE
    apply(guest)
    moved = (capped(*range(6)), "6-7", "0-5", "0-5", "3f")
    assert (lanes(), guest.container_cpus("web")) == (moved, "6-7")


def test_rules_that_are_misspelt_overlap_or_stop_matching(guest):
    guest.container("prod-web-1", IN_PROD)
    guest.service("lab-api.service")
    guest.config(EXCLUSIVE)
    apply(guest)

    guest.config(EXCLUSIVE.replace("=prod", "=prd").replace("lab-api", "lab-apii"))
    said = "\n".join(apply(guest, code=3))
    assert f"did you mean 'label: {PROJECT_LABEL}=prod'?" in said
    assert "did you mean 'lab-api.service'?" in said
    assert guest.container_cpus("prod-web-1") == guest.unit_cpus("lab-api.service") == LANE

    # A rule that is removed does release its tenant.
    guest.config(EXCLUSIVE.replace("    units: [lab-api.service]\n", ""))
    guest.container("job-both", IN_PROD)
    guest.container("job-narrow", f"--cgroup-parent={CI_SLICE}", "--cpuset-cpus=5")
    assert "job-both matches lanes protected and ci" in "\n".join(apply(guest, code=3))
    containers = [*map(guest.container_cpus, ("prod-web-1", "job-both", "job-narrow"))]
    assert (containers, guest.unit_cpus("lab-api.service")) == ([LANE, OPEN, "5"], OPEN)

    # The same compose file, deployed from another folder.
    guest.sh("docker rm --force prod-web-1 job-both")
    guest.container("deploy-web-1", f"--label={PROJECT_LABEL}=deploy")
    apply(guest)
    assert [*map(guest.container_cpus, ("deploy-web-1", "job-narrow"))] == [OPEN, "5"]
    rule = f"label: {PROJECT_LABEL}=prod"
    assert report(guest, "status")["lost_rules"] == [
        {"kind": "containers", "lane": "protected", "rule": rule, "likely": ["deploy-web-1"]}
    ]
    findings = report(guest, "doctor", code=1)["findings"]
    (saw,) = (each["saw"] for each in findings if each["check"] == "lost-rule")
    assert rule in saw and "deploy-web-1" in saw
    labels = f'kind="containers",lane="protected",likely="deploy-web-1",rule="{rule}"'
    assert f"hosttune_rule_lost{{{labels}}} 1.0" in guest.read("/var/lib/hosttune/hosttune.prom")


def test_heat_only_lowers_and_outlasts_a_typo_a_later_profile_and_a_pause(guest):
    def limits():
        return [*guest.caps().values()], guest.gpu(0).limit, guest.gpu(1).limit

    cool = ([2_200_000] * 2 + [4_500_000] * 6, 400, 550)
    hot = ([2_200_000] * 2 + [3_000_000] * 6, 400, 450)
    since = "@" + guest.sh(f"echo 50000 >{TEMPERATURE}; echo $EPOCHREALTIME").stdout.strip()
    guest.config(HEAT)
    guest.hosttune("install")
    guest.sh("systemctl stop hosttune.timer hosttune.service")
    assert limits() == cool

    guest.config(HEAT.replace("max_frequency: 4.5", "max_frequncy: 4.5"))
    guest.sh(f"systemctl reload {DAEMON}")
    guest.until(lambda: any("max_frequncy" in line for line in guest.journal(DAEMON)))
    guest.sh(f"echo 99000 >{TEMPERATURE}")
    guest.becomes(limits, hot)
    guest.container("job")
    guest.becomes(lambda: guest.container_cpus("job"), "2-7")
    status = guest.hosttune("status", code=2)
    page = " ".join(status.stdout.split())
    assert page.index("max_frequncy") < page.index("a reboot would set nothing") < page.index("job")
    apply(guest, code=2)

    guest.config(HEAT)
    guest.sh(f"systemctl reload {DAEMON}")
    guest.hosttune("profile", "on", "sprint")
    assert limits() == hot
    guest.hosttune("profile", "auto")
    guest.sh(f"echo 50000 >{TEMPERATURE}")
    history = guest.hosttune("history", "--since", since).stdout
    assert history.index("the config is refused") < history.index("the config is valid now")
    guest.becomes(limits, cool, timeout=120)  # heat holds for a minute

    guest.hosttune("pause", "30m")
    guest.sh(f"echo 99000 >{TEMPERATURE}")
    guest.becomes(limits, hot)


def test_revert_gives_back_what_was_found_and_only_resume_ends_it(guest):
    def state():
        tenants = guest.container_cpus("job"), guest.unit_cpus("lab-build.service")
        return guest.caps(), *tenants, guest.gpu(0), guest.gpu(1)

    guest.container("job", "--cpuset-cpus=4-5")
    guest.service("lab-build.service", "AllowedCPUs=6")
    set_cap(guest, 3_000_000, 0, 7)  # the first cap lifts the one, and replaces the other
    set_gpu(guest, 0, "persistence", 1)
    set_gpu(guest, 0, "limit", 450_000)
    found = (capped() | {0: 3_000_000, 7: 3_000_000}, "4-5", "6", (450, True), (600, False))
    applied = (capped(*range(2, 8)), "2-7", "2-7", (400, True), (400, True))
    guest.config(config("[0]", units=True, gpus=True))
    assert "cpus 0: max_frequency 3 GHz -> uncapped" in "\n".join(apply(guest))
    assert state() == applied

    guest.hosttune("revert")
    assert (state(), stored(guest, "job")) == (found, "4-5")
    guest.hosttune("pause", "2h", "--release", "gpus")
    apply(guest)
    assert state() == found
    guest.hosttune("resume")
    assert state() == applied

    # Once the clock is set back, a container was made in the future, which is not young.
    guest.container("job-2")
    guest.sh("date --set @$((EPOCHSECONDS - 3600))")
    try:
        assert "container job-2" in guest.hosttune("check", code=1).stdout
    finally:
        guest.sh("date --set @$((EPOCHSECONDS + 3600)); journalctl --rotate --vacuum-size=1")
    assert guest.container_cpus("job-2") == ALL_CPUS


def test_a_new_card_that_is_too_small_for_its_limit_stops_nothing_else(guest):
    # Beside NVIDIA's cards, `all` does not name the lab's AMD card, which takes up to 334 W.
    guest.config(config("[0]", containers=False, gpus=True, more="  amd: {power_limit: 400 W}\n"))
    assert "there is no" in apply(guest, code=3)[-1]
    guest.reboot()
    guest.sh("modprobe labradeon")
    try:
        assert (guest.caps(), guest.gpu(0)) == (capped(), (600, False))
        assert "334 W" in apply(guest, code=3)[-1]
        assert (guest.caps(), guest.gpu(0)) == (capped(*range(2, 8)), (400, True))
        assert guest.sh("cat /sys/bus/pci/devices/*/hwmon/*/power1_cap").stdout == "291000000\n"
    finally:
        guest.sh("rmmod labradeon")
