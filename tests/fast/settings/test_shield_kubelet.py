"""A kubelet with the static policy is left alone, and is judged by its containers."""

import json

import pytest

from hosttune.machine.cgroups import ROOT
from tests.fast.box import Box

OPEN, ALL = "4-31", "0-31"
USUAL = "/var/lib/kubelet"
POD = "/kubepods/burstable/pod7"


@pytest.fixture
def host(box):
    box.config("lanes: {prod: {cpus: 0-3, exclusive: true, units: [nginx.service]}}")
    for cgroup in ("/kubepods", "/kubepods/burstable", POD):
        box.add_cgroup(cgroup)
    return box


def state(folder=USUAL, shared=OPEN, policy="static"):
    text = json.dumps({"policyName": policy, "defaultCpuSet": shared})
    return {f"{folder}/cpu_manager_state": text}


def add_container(host, name, cpus="", program=""):
    host.add_cgroup(f"{POD}/{name}", cpus)
    if program:
        pid = str(900 + len(name))
        host.put({f"{ROOT}{POD}/{name}/cgroup.procs": pid, f"/proc/{pid}/comm": program})


def shield(host):
    return host.json("status")["lanes"][0]["shield"]


@pytest.mark.parametrize("program", ["pause", ""])
def test_nothing_leaks_once_the_advice_is_followed(host, program):
    host.put(state())
    add_container(host, "app", OPEN)
    add_container(host, "sandbox", program=program)
    host.apply()
    assert (host.runs_on("/kubepods"), shield(host)) == (ALL, "guarded")
    assert "other-manager:" not in host.run("doctor", code=1).stdout


@pytest.mark.parametrize(
    ("shared", "cpus", "program"), [(OPEN, "3", ""), (OPEN, "", "redis"), (ALL, OPEN, "")]
)
def test_a_container_on_the_lane_leaks_and_so_does_the_next_one(host, shared, cpus, program):
    host.put(state(shared=shared))
    add_container(host, "app", OPEN)
    add_container(host, "cache", cpus, program)
    host.apply()
    assert shield(host) == "leaking"


@pytest.mark.parametrize(
    ("folder", "service", "words"),
    [
        (USUAL, "kubelet", ["reservedSystemCPUs", "sudoedit /var/lib/kubelet/config.yaml"]),
        (USUAL, "k3s-agent", ["kubelet-arg", "reserved-cpus=0-3", "/etc/rancher/k3s/config.yaml"]),
        (USUAL, "rke2-server", ["kubelet-arg", "/etc/rancher/rke2/config.yaml"]),
        ("/var/lib/k0s/kubelet", "k0sworker", ["workerProfiles", "/etc/k0s/k0s.yaml"]),
        ("/var/snap/microk8s/common/var/lib/kubelet", "other", ["current/args/kubelet"]),
    ],
)
def test_the_advice_fits_the_distribution(host, tmp_path, folder, service, words):
    host.put(state(folder))
    host.add_unit(f"{service}.service", {})
    add_container(host, "app", "2-3")
    host.run("snapshot", "-o", tmp_path / "copy.json")
    (tmp_path / "copy").mkdir()
    for box in (host, Box(tmp_path / "copy", tmp_path / "copy.json", host.config_path.read_text())):
        box.apply()
        assert box.runs_on("/kubepods") == ALL
        said = " ".join(box.run("doctor", code=1).stdout.split())
        for word in (*words, "drain the node", f"delete {folder}/cpu_manager_state", "1.33"):
            assert word in said


def test_the_running_kubelets_own_folder_outranks_a_leftover(host):
    host.add_unit("kubelet.service", {})
    host.put(
        state()
        | state("/data/kubelet", policy="none")
        | {f"{ROOT}/system.slice/kubelet.service/cgroup.procs": "80"}
        | {"/proc/80/cmdline": "kubelet\0--root-dir=/data/kubelet\0--v=2"}
    )
    host.apply()
    assert host.runs_on("/kubepods") == OPEN
