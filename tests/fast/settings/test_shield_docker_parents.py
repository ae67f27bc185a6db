"""The cgroup in which Docker will start a stopped tenant keeps the lane's CPUs."""

import json

import pytest

from hosttune.data.workstation import container

SETTINGS = "/etc/docker/daemon.json"
CGROUPFS = {"exec-opts": ["native.cgroupdriver=cgroupfs"]}
LANE, OPEN, ALL = "0-3", "4-31", "0-31"


@pytest.fixture
def host(box):
    box.config("lanes: {prod: {cpus: 0-3, exclusive: true, containers: [shop]}}")
    box.replace(containers=[], units={})
    return box


def start_in(host, name, parent, **fields):
    leaf = container(name, "").id
    leaf = f"docker-{leaf}.scope" if parent.endswith(".slice") else leaf
    host.start(name, "nginx", cgroup=f"{parent}/{leaf}", **fields)


@pytest.mark.parametrize(
    ("settings", "parent"),
    [
        ({}, "/docker"),
        (CGROUPFS, "/docker"),
        (CGROUPFS | {"cgroup-parent": "/boxes/all"}, "/boxes/all"),
        ({"cgroup-parent": "/boxes"}, "/boxes"),
        ({"cgroup-parent": "boxes-all.slice"}, "/boxes.slice/boxes-all.slice"),
    ],
)
def test_the_default_parent_is_mixed_while_no_tenant_runs(host, settings, parent):
    host.put({SETTINGS: json.dumps(settings)})
    host.add_cgroup(parent)
    host.start("shop", running=False)
    start_in(host, "visitor", parent)
    host.apply()
    assert [*map(host.runs_on, (parent, "visitor", "system.slice"))] == [ALL, OPEN, OPEN]
    assert host.apply() == []
    page = host.run("status").stdout
    assert "guarded" in page and "system.slice" not in page


def test_a_stopped_tenants_own_folder_is_mixed_too(host):
    for folder in ("/docker", "/shops"):
        host.add_cgroup(folder)
    host.start("shop", running=False, cgroup_parent="/shops")
    host.apply()
    assert host.runs_on("/shops") == ALL


@pytest.mark.parametrize("text", ["", "[]", '{"cgroup-parent": 3}', json.dumps(CGROUPFS)])
def test_running_scopes_outrank_a_leftover_folder_and_the_settings(host, text):
    host.put({SETTINGS: text, "/sys/fs/cgroup/docker/cpuset.cpus": ""})
    host.start("visitor")
    host.start("shop", running=False)
    host.apply()
    assert (host.runs_on("system.slice"), host.runs_on("/docker")) == (ALL, OPEN)


def test_a_snapshot_takes_the_parent_and_no_secret(host, tmp_path):
    host.put({SETTINGS: json.dumps({"cgroup-parent": "/boxes", "proxies": "hunter2"})})
    snapshot = host.run("snapshot", "-o", "-").stdout
    assert "/boxes" in snapshot and "hunter2" not in snapshot
