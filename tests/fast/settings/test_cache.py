"""The lane keys `max_cache` and `max_bandwidth`."""

import errno
import fcntl
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hosttune.errors import KernelRefusal, NoAnswer
from hosttune.machine import resctrl
from hosttune.machine.live import resctrl as live
from hosttune.machine.recorded.resctrl import RecordedResctrl
from hosttune.settings.cache.refusals import FSTAB_LINE, MOUNT_COMMAND
from tests.fast.box import FAST, ROOT, cli
from tests.fast.passes.test_metrics import figures
from tests.fast.resctrl_hosts import CacheBox

SCENARIOS = yaml.safe_load((FAST / "scenarios/cache.yaml").read_bytes())
AMD_GROUP = {"hosttune-ci": ["4-15,20-31", "MB:0=160;1=160", "L3:0=ff;1=ff"]}
AMD_LIMITS = {"max_cache": "50%", "max_bandwidth": "20 GB/s"}


@pytest.fixture
def box(tmp_path):
    return CacheBox(tmp_path)


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(box, name):
    box.apply()
    for step in SCENARIOS[name]:
        assert step.keys() <= {"do", "run", "exit", "log", "says", "never", "groups"}
        for verb, *arguments in step.get("do", ()):
            getattr(box, verb)(*arguments)
        result = box.run(*step.get("run", ["apply"]), code=step.get("exit", 0))
        said = " ".join((result.stdout + result.stderr).split())
        if "log" in step:
            assert result.stderr.splitlines() == step["log"]
        assert [part for part in step.get("says", ()) if part not in said] == [], said
        assert [part for part in step.get("never", ()) if part in said] == [], said
        if "groups" in step:
            assert box.groups() == step["groups"]


@pytest.mark.parametrize(
    ("cache", "bandwidth"),
    [("50 %", "20GB/s"), ("'50.0%'", "20 gb / s"), ("' 50%'", "20000 MB/s"), ("56%", "20.1 GB/s")],
)
def test_values_are_read_as_people_type_them(box, cache, bandwidth):
    box.mount("amd")
    box.limit({"max_cache": cache, "max_bandwidth": bandwidth})
    box.apply()
    assert box.groups() == AMD_GROUP


@pytest.mark.parametrize(
    ("host", "key", "value", "cause"),
    [
        ("amd", "max_cache", "50", "no unit; write a percentage"),
        ("amd", "max_cache", "0.5", "no unit"),
        ("amd", "max_cache", "16 MiB", "unknown unit"),
        ("amd", "max_cache", "0%", "not above 0%"),
        ("amd", "max_cache", "101%", "at most 100%"),
        ("amd", "max_cache", "12,5%", "comma"),
        ("amd", "max_cache", "6%", "write 6.25% or more"),
        ("haswell", "max_cache", "9%", "needs 2 at the least; write 10% or more"),
        ("intel", "max_cache", "9%", "write 9.1% or more"),
        ("amd", "max_bandwidth", "20 Gb/s", "could mean bits or bytes"),
        ("amd", "max_bandwidth", "40%", "by a rate; write, say, 20 GB/s"),
        ("amd", "max_bandwidth", "20 GB", "unknown unit"),
        ("amd", "max_bandwidth", "20 Gbps", "unknown unit"),
        ("amd", "max_bandwidth", "20 MB/s", "not between"),
        ("intel", "max_bandwidth", "20 GB/s", "by a percentage; write, say, 40%"),
        ("intel", "max_bandwidth", "9%", "write 10% or more"),
        ("mba_MBps", "max_bandwidth", "40%", "mounted with mba_MBps"),
    ],
)
def test_a_wrong_value_is_refused_and_changes_nothing(box, host, key, value, cause):
    box.mount(host)
    box.limit({key: value})
    before = box.settings()
    (line,) = box.apply(code=2)
    assert f"lanes.ci.{key}" in line and cause in line
    assert box.settings() == before


def test_more_lanes_than_the_processor_has_slots_are_refused(box):
    box.mount("haswell")
    box.config("lanes:\n" + "".join(f" l{n}: {{cores: [{n}], max_cache: 50%}}\n" for n in range(4)))
    assert "can limit only 3 lanes" in box.apply(code=2)[0]


@pytest.mark.parametrize(
    ("flags", "filesystem", "code", "advice"),
    [
        ("cat_l3", "resctrl", 3, MOUNT_COMMAND),
        ("cat_l3", "tmpfs", 3, "CONFIG_X86_CPU_RESCTRL"),
        ("cat_l2", "resctrl", 2, "lacks the flag cat_l3; remove the key"),
        ("hypervisor", "tmpfs", 2, "limit this virtual machine on its host"),
        (None, "tmpfs", 3, "no resctrl for this CPU; remove the key"),
    ],
)
def test_without_resctrl_the_error_says_what_to_do(box, flags, filesystem, code, advice):
    box.processor(flags, filesystem)
    box.limit({"max_cache": "50%"})
    assert advice in box.apply(code=code)[-1]
    box.limit({"max_cache": "none", "max_bandwidth": "None"})
    box.apply()


def test_a_resource_that_the_kernel_has_off_does_not_stop_the_other(box):
    box.mount("haswell")
    box.limit({"max_cache": "20%", "max_bandwidth": "40%"})
    assert "boot with rdt=mba" in box.apply(code=3)[-1]
    assert box.groups() == {"hosttune-ci": ["4-15,20-31", "L3:0=f;1=f"]}


@pytest.mark.parametrize("file", ["schemata", "info/L3/cbm_mask", "hosttune-ci/cpus_list"])
def test_a_file_that_makes_no_sense_is_an_error(box, file):
    box.mount("amd")
    box.limit(AMD_LIMITS)
    box.apply()
    box.put_resctrl({file: "what?"})
    assert f"{file} does not hold" in box.apply(code=3)[-1]


def test_status_metrics_init_and_snapshot_know_it(box, tmp_path):
    box.mount("amd")
    proposed = cli("init", "--machine", box.path).stdout
    assert "# max_cache: 50%" in proposed and "# max_bandwidth: 20 GB/s" in proposed
    box.limit(AMD_LIMITS)
    box.edit("version: 1", "version: 1\nmetrics: true")
    box.apply()
    protected, ci = box.json("status")["lanes"]
    assert (ci["max_cache_percent"], ci["max_bandwidth_bytes_per_second"]) == (50, 20e9)
    assert ci["max_bandwidth_percent"] is protected["max_cache_percent"] is None
    assert {
        name: n for (name, *_), n in figures(box).items() if "cache" in name or "band" in name
    } == {
        "hosttune_lane_max_cache_ratio": 0.5,
        "hosttune_lane_max_bandwidth_bytes_per_second": 20e9,
    }
    copy = tmp_path / "copy.json"
    box.run("snapshot", "-o", copy)
    assert "/dev/sda1" not in copy.read_text()
    box.path = copy
    assert (box.groups(), box.apply()) == (AMD_GROUP, [])


def test_a_snapshot_keeps_the_unit_of_an_mba_mbps_mount(box, tmp_path):
    box.mount("mba_MBps")
    box.run("snapshot", "-o", tmp_path / "copy.json")
    box.path = tmp_path / "copy.json"
    assert resctrl.read_mount(box.machine().files).bandwidth.step == resctrl.MIB


def test_a_pass_that_does_not_name_it_imports_none_of_it(box):
    words = ["-m", "hosttune", "apply", "-c", box.config_path, "--machine", box.path]
    box.apply()
    result = subprocess.run([sys.executable, "-X", "importtime", *words], capture_output=True)
    assert b"settings.cpufreq." in result.stderr and b"settings.cache" not in result.stderr


def test_the_docs_give_the_advice_that_the_error_gives():
    page = (ROOT / "docs/clocks.md").read_text()
    assert MOUNT_COMMAND in page and FSTAB_LINE in page


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    host=st.sampled_from(["amd", "intel", "cdp", "haswell"]),
    edits=st.lists(
        st.tuples(st.integers(1, 14), st.integers(10, 100), st.integers(10, 100)),
        min_size=1,
        max_size=2,
    ),
)
def test_one_pass_reaches_any_config_and_exceeds_no_ceiling(tmp_path, host, edits):
    box = CacheBox(tmp_path)
    box.mount(host)
    for last, *percents in edits:
        box.config(
            f"lanes: {{a: {{cores: 0-{last}, max_cache: {percents[0]}%}}, "
            f"b: {{cores: rest, max_cache: {percents[1]}%}}}}"
        )
        box.apply()
        assert box.apply() == []
        files = box.machine().files
        total = resctrl.read_mount(files).ways.total
        for lane, percent in zip("ab", percents, strict=True):
            assert box.groups()[f"hosttune-{lane}"][0] == box.get(lane)
            for (resource, _), mask in resctrl.read_schemata(files, f"hosttune-{lane}").items():
                assert resource == "MB" or 0 <= percent * total - mask.bit_count() * 100 < 100


# The lock that all tools share.


def test_a_held_lock_fails_a_pass_but_not_a_revert(box, monkeypatch):
    box.mount("amd")
    box.limit(AMD_LIMITS)
    box.apply()

    def held(_):
        raise NoAnswer("another program has held it")

    monkeypatch.setattr(RecordedResctrl, "lock", held)
    box.limit({"max_cache": "25%"})
    assert "failed: another program has held it" in box.apply(code=3)[-1]
    assert box.groups() == AMD_GROUP
    box.run("revert")
    assert box.groups() == {}


def test_cpus_that_another_tool_takes_while_the_pass_waits_are_not_stolen(box, monkeypatch):
    @contextmanager
    def after_a_rival(port):
        port.make_group("rival")
        port.write("rival", "cpus_list", "5")
        yield

    monkeypatch.setattr(RecordedResctrl, "lock", after_a_rival)
    box.mount("amd")
    box.limit(AMD_LIMITS)
    assert "group rival has just taken CPUs 5" in box.apply(code=3)[-1]
    assert box.groups()["rival"][0] == "5"


def test_the_live_lock_excludes_other_tools_and_has_a_deadline(tmp_path, monkeypatch):
    monkeypatch.setattr(live, "LOCK_WAIT_SECONDS", 0.05)
    port, rival = live.LiveResctrl(str(tmp_path)), os.open(tmp_path, os.O_RDONLY)
    with port.lock(), pytest.raises(BlockingIOError):
        fcntl.flock(rival, fcntl.LOCK_SH | fcntl.LOCK_NB)
    fcntl.flock(rival, fcntl.LOCK_SH | fcntl.LOCK_NB)
    with pytest.raises(NoAnswer, match="lslocks"), port.lock():
        pass
    os.close(rival)


# The stand-in itself.


@pytest.mark.parametrize(
    ("host", "file", "text", "reason"),
    [
        ("intel", "schemata", "L3:0=5", "The mask 5 has non-consecutive 1-bits"),
        ("intel", "schemata", "L3:0=0", "Mask out of range"),
        ("intel", "schemata", "L3:0=fff", "Mask out of range"),
        ("intel", "schemata", "L3:0=1;0=3", "Duplicate domain 0"),
        ("intel", "schemata", "L3:0=1;7=1", "ok"),
        ("intel", "schemata", "L3:0=1\nMB:0=5", "MB value 5 out of range [10,100]"),
        ("intel", "schemata", "L3:0=xyz", "Non-hex character in the mask xyz"),
        ("haswell", "schemata", "L3:0=1", "Need at least 2 bits in the mask"),
        ("cdp", "schemata", "L3:0=1", "Unknown or unsupported resource name 'L3'"),
        ("amd", "schemata", "MB:0=2049", "MB value 2049 out of range [0,2048]"),
        ("amd", "cpus_list", "30-32", "Can only assign online CPUs"),
    ],
)
def test_the_stand_in_refuses_a_write_whole(box, host, file, text, reason):
    box.mount(host)
    box.tool("make_group", "g")
    machine = box.machine()
    before = dict(machine.files.texts)
    with pytest.raises(KernelRefusal) as refusal:
        machine.resctrl.write("g", file, text)
    assert refusal.value.errno == errno.EINVAL
    assert machine.files.texts == before | {resctrl.LAST_STATUS: f"{reason}\n"}


def test_the_stand_in_rounds_up_moves_cpus_and_runs_out_of_slots(box):
    box.mount("intel")
    for number in range(7):
        box.tool("make_group", f"g{number}")
    with pytest.raises(KernelRefusal, match="No space left"):
        box.tool("make_group", "g7")
    box.tool("write", "g0", "schemata", "MB:1=41;")
    box.tool("write", "g0", "cpus_list", "0-3")
    box.tool("write", "g1", "cpus_list", "2-5")
    assert box.groups()["g0"] == ["0-1", "L3:0=7ff;1=7ff", "MB:0=100;1=50"]
    box.tool("remove_group", "g1")
    assert box.recording().files[f"{resctrl.ROOT}/cpus_list"] == "2-31\n"
