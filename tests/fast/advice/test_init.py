"""`hosttune init`: what it prints must apply, and must keep what the machine already has."""

import re
from dataclasses import replace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from hosttune.cpuset import CpuSet
from hosttune.data.workstation import container
from hosttune.errors import Incomplete
from hosttune.machine import cgroups
from hosttune.machine.ports import Unit
from hosttune.machine.recorded.devices import RecordedContainers
from hosttune.machine.sysfs import CPU, CPUFREQ, EFFICIENCY_CPUS
from tests.fast.box import PEAK, Box, cli
from tests.fast.machines import machine

PROJECT = "com.docker.compose.project"
PROTECTED, CI = "0-3,16-19", "4-15,20-31"


def init(box):
    """Makes the output the box's config, once `apply --dry-run` has accepted it."""
    before = box.path.read_bytes()
    result = cli("init", "--machine", box.path)
    assert result.exit_code == 0, result.stderr
    assert box.path.read_bytes() == before
    box.config_path.write_text(result.stdout)
    result.changes = box.json("apply", "--dry-run")["changes"]
    result.config = yaml.safe_load(result.stdout)
    result.lanes = result.config["lanes"]
    return result


def uncomment_suggestions(box):
    text = box.config_path.read_text()
    text = re.sub(r"(?m)^( *)# (max_frequency: .*Hz|gpus:|keep_below:|  +\S.*)$", r"\1\2", text)
    box.config_path.write_text(text)


def touched(result):
    """What applying would change, but for the lanes' own slices."""
    return {(c["kind"], c["target"], c["new"]) for c in result.changes if c["kind"] != "units"}


def pin_as_the_reference(box):
    for name in ("sglang", "prod-api-1", "prod-db-1"):
        box.update(name, PROTECTED)
    for name in ("forgejo-runner", "buildx_buildkit_ci0"):
        box.update(name, CI)


def test_the_workstation_gets_the_reference_layout_and_no_limit(box):
    result = init(box)
    assert result.config == {
        "version": 1,
        "lanes": {
            "protected": {"cores": "0-3", "containers": [{"label": f"{PROJECT}=prod"}, "sglang"]},
            "ci": {
                "cores": "rest",
                "containers": ["buildx_buildkit_*", "forgejo-runner", "FORGEJO-ACTIONS-*"],
            },
        },
    }
    assert "GPU 1: NVIDIA GeForce RTX 5090, 400 W to 600 W" in result.stdout
    assert "in no lane: node-exporter" in result.stdout
    assert result.stderr == ""
    uncomment_suggestions(box)
    box.apply()
    assert box.policies() == {PEAK: PROTECTED, 4_600_000: CI}
    assert box.gpus() == [(400, True)] * 2


def test_the_best_binned_cores_are_protected_wherever_they_are(box):
    box.set_policies("5,9,12,14,21,25,28,30", "amd_pstate_prefcore_ranking", 250)
    assert init(box).lanes["protected"]["cores"] == "5,9,12,14"
    box.set_policies("0-31", "amd_pstate_prefcore_ranking", 255)
    box.put({f"{CPU}/cpu{n}/acpi_cppc/highest_perf": 100 + n % 16 for n in range(32)})
    assert init(box).lanes["protected"]["cores"] == "12-15"


CAPTURES = {
    "arm-dgx-gb10": {"cores": "5-9,15-19"},
    "epyc-9354-acpi": {"cores": "0-15"},
    "epyc-9555-amd-pstate": {"cores": "0-31"},
    "intel-hybrid-4p8e": {"cores": "0-3"},
    "vm-no-cpufreq": {"cores": [0]},
    "xeon-2s-cpuless-nodes": {"cores": "0,8,12,16,20,24,28,32,36,40,44,48,52"},
    "xeon-2s-offline-cpu0": {"cpus": "4,6,8,10"},
}


@pytest.mark.parametrize("name", CAPTURES)
def test_every_capture_gets_a_config_that_applies(capture, name):
    box = capture(name)
    result = init(box)
    assert result.config == {
        "version": 1,
        "lanes": {"protected": CAPTURES[name], "ci": {"cores": "rest"}},
    }
    assert (result.changes, result.stderr) == ([], "")
    uncomment_suggestions(box)
    has_cpufreq = name not in ("vm-no-cpufreq", "xeon-2s-offline-cpu0")
    assert len(box.json("apply", "--dry-run")["changes"]) == has_cpufreq


@pytest.mark.parametrize("threads", [1, 2])
def test_one_core_is_one_lane(tmp_path, threads):
    tenants = [container("gitlab-runner", "x"), container("ollama", "x")]
    lanes = init(Box(tmp_path, machine(1, threads, containers=tenants))).lanes
    assert [*lanes] == ["shared"]
    assert lanes["shared"]["containers"][:2] == ["gitlab-runner", "ollama"]


def test_lanes_take_whole_policies_where_they_can(tmp_path):
    assert init(Box(tmp_path, machine(8, span=4))).lanes["protected"]["cores"] == "0-3"
    result = init(Box(tmp_path, machine(8, span=8)))
    assert result.lanes["protected"]["cores"] == "0-1"
    assert "cannot be capped alone" in result.stdout


@pytest.mark.parametrize(
    ("name", "image", "labels", "lane"),
    [
        ("x", "gitea/act_runner:latest", {}, "ci"),
        ("x", "myoung34/github-runner", {}, "ci"),
        ("x", "docker:27-dind", {}, "ci"),
        ("runner-2", "private", {}, "ci"),
        ("x", "node", {"com.gitlab.gitlab-runner.managed": "true"}, "ci"),
        ("x", "private", {PROJECT: "forge", "com.docker.compose.service": "runner"}, "ci"),
        ("x", "vllm/vllm-openai", {}, "protected"),
        ("x", "nginx", {PROJECT: "shop"}, "protected"),
        ("docker-model-runner", "docker/model-runner", {}, None),
    ],
)
def test_containers_are_recognised(tmp_path, name, image, labels, lane):
    box = Box(tmp_path, machine(4, 1, containers=[container(name, image, labels)]))
    assert [c["lane"] for c in init(box).changes if c["target"] == name] == [lane] * bool(lane)


def test_a_runner_in_a_compose_project_matches_one_lane(box):
    box.start("prod-runner-1", "code.forgejo.org/forgejo/runner", {PROJECT: "prod"})
    box.start("FORGEJO-ACTIONS-TASK-1", gpus=("all",))
    assert init(box).lanes["protected"]["containers"] == ["prod-api-1", "prod-db-1", "sglang"]
    box.apply()
    assert box.runs_on("prod-runner-1") == box.runs_on("FORGEJO-ACTIONS-TASK-1") == CI


@pytest.mark.parametrize(
    "text", ["no", "010", "1e3", "null", "a*", "[a]", "-", "a: b #c", "x\nversion: 2", "é😀", "'\""]
)
def test_names_stay_text(tmp_path, text):
    tenants = [container(text, "vllm"), container("member", "x", {PROJECT: text})]
    bystanders = [container("a", "x"), container("other-one", "gitlab-runner", {PROJECT: "ab"})]
    if text in ("-", "a*", "[a]"):
        bystanders.append(container("ab", "x"))
    result = init(Box(tmp_path, machine(4, 1, containers=tenants + bystanders)))
    moved = {c["target"] for c in result.changes if c["lane"] == "protected"}
    assert moved == {text, "member", "hosttune-protected.slice"}


def test_pins_caps_and_limits_are_adopted_with_nothing_to_change(box):
    pin_as_the_reference(box)
    box.set_policies(CI, "scaling_max_freq", 4_500_000)
    gpus = box.recording().gpus
    box.replace(gpus=[gpus[0], replace(gpus[1], power_limit=450_000, persistence=True)])
    result = init(box)
    assert result.lanes["ci"]["max_frequency"] == "4.5 GHz"
    assert result.config["gpus"] == {gpus[1].uuid: {"power_limit": "450 W"}}
    assert (touched(result), result.stderr) == (set(), "")


def test_a_host_that_hosttune_tuned_is_adopted_as_it_is(box):
    box.edit("  ci:", "  batch:")
    box.apply()
    box.start("job", cgroup_parent="hosttune-batch.slice")
    result = init(box)
    assert [*result.lanes] == ["protected", "batch"]
    assert result.changes == []


@pytest.mark.parametrize(
    ("capped", "warning", "changes"),
    [
        ("8-15,24-31", "CPUs 4-7,20-23 of lane ci are uncapped", {("4-7,20-23", "4.5 GHz")}),
        ("4-15", "CPUs 20-31 of lane ci are uncapped", {("20-31", "4.5 GHz")}),
        ("3-15,19-31", "CPUs 3,19 of lane protected are capped", {("3,19", "uncapped")}),
        ("15,31", "CPUs 15,31 of lane ci are capped at 4.5 GHz. This file leaves it", set()),
        (PROTECTED, "lane ci has no cap, while CPUs 0-3,16-19 of lane protected", set()),
    ],
)
def test_pins_and_caps_that_disagree_are_pointed_out(box, capped, warning, changes):
    pin_as_the_reference(box)
    box.set_policies(capped, "scaling_max_freq", 4_500_000)
    result = init(box)
    assert f"The pins and the caps disagree: {warning}" in result.stderr
    assert "# CHECK: The pins and the caps disagree" in result.stdout
    assert {change[1:] for change in touched(result)} == changes


@pytest.mark.parametrize(
    ("capped", "advice"),
    [
        ("8-15,24-31", "To keep them uncapped, give them a lane of their own. If the lane's cap"),
        ("4-15", "To keep them uncapped, give CPUs 4-15,20-31, which share their cores"),
        ("3-15,19-31", "their own with `max_frequency: 4.512345 GHz`. If it was meant for all"),
        ("15,31", "If the cap is a leftover, a max_frequency on any lane makes hosttune lift it"),
        (PROTECTED, "move max_frequency to lane ci"),
    ],
)
def test_a_disagreement_comes_with_what_to_do(box, capped, advice):
    pin_as_the_reference(box)
    box.set_policies(capped, "scaling_max_freq", 4_512_345)
    warnings = init(box).stderr
    assert advice in warnings
    assert " at 4.51 GHz." in warnings


def test_clocks_are_rounded_in_comments_and_exact_in_values(tmp_path):
    box = Box(tmp_path, machine(8, 1, peak=5_752_929))
    box.set_policies("0-7", "cpuinfo_min_freq", 624_194)
    assert "run at 624 MHz to 5.75 GHz." in init(box).stdout
    box.set_policies("4-7", "scaling_max_freq", 4_512_345)
    result = init(box)
    assert result.lanes["ci"]["max_frequency"] == "4.512345 GHz"
    assert touched(result) == set()


def test_no_cap_is_suggested_from_peaks_that_a_ranking_has_scaled(tmp_path):
    box = Box(tmp_path, machine(8, 1))
    for cpu in range(8):
        for file in ("cpuinfo_max_freq", "scaling_max_freq"):
            box.set_policies(str(cpu), file, 6_900_000 + 170_000 * cpu)
    result = init(box)
    assert result.lanes["protected"]["cores"] == "6-7"
    assert "max_frequency" not in result.stdout
    assert "peak by its ranking" in result.stdout


def test_no_turbo_is_named_and_not_adopted_but_a_cap_below_it_is(tmp_path):
    box = Box(tmp_path, machine(8, 1))
    box.put({f"{CPU}/intel_pstate/no_turbo": 1})
    box.set_policies("0-7", "scaling_driver", "intel_pstate")
    for file in ("base_frequency", "scaling_max_freq"):
        box.set_policies("0-7", file, 3_000_000)
    result = init(box)
    assert not any("max_frequency" in lane for lane in result.lanes.values())
    assert "no_turbo" in result.stdout
    assert "# max_frequency: 2.4 GHz" in result.stdout
    box.set_policies("4-7", "scaling_max_freq", 2_000_000)
    result = init(box)
    assert [lane.get("max_frequency") for lane in result.lanes.values()] == [None, "2 GHz"]
    assert (touched(result), result.stderr) == (set(), "")


@pytest.mark.parametrize(("milliwatts", "text"), [(62_500, "62.5 W"), (1_000_125, "1000.125 W")])
def test_a_power_limit_keeps_its_fraction_of_a_watt(tmp_path, milliwatts, text):
    box = Box(tmp_path, machine(gpu_nodes=[0], watts=(50, 1200)))
    box.replace(gpus=[replace(box.recording().gpus[0], power_limit=milliwatts, persistence=True)])
    result = init(box)
    assert result.config["gpus"] == {"all": {"power_limit": text}}
    assert touched(result) == set()


def test_caps_alone_give_the_lanes_but_a_firmware_limit_does_not(box):
    box.set_policies("8-15,24-31", "scaling_max_freq", 3_000_000)
    lanes = init(box).lanes
    assert (lanes["protected"]["cores"], lanes["ci"]["max_frequency"]) == ("0-7", "3 GHz")
    box.set_policies("8-15,24-31", "bios_limit", 3_000_000)
    assert "max_frequency" not in init(box).lanes["ci"]


def test_builds_go_to_the_capped_cores_that_no_pin_names(box):
    box.update("sglang", PROTECTED)
    box.set_policies("8-15,24-31", "scaling_max_freq", 3_000_000)
    assert ("containers", "forgejo-runner", "8-15,24-31") in touched(init(box))


@pytest.mark.parametrize(("cores", "threads", "isolated"), [(8, 2, ""), (1, 2, ""), (3, 1, "0-1")])
def test_a_slice_that_holds_processes_gets_a_lane(tmp_path, cores, threads, isolated):
    jobs = [replace(container(n, "x"), cgroup_parent=f"hosttune-{n}.slice") for n in ("a", "b")]
    box = Box(tmp_path, machine(cores, threads, containers=jobs))
    box.put({f"{CPU}/isolated": isolated})
    assert init(box).lanes.keys() >= {"a", "b"}


def test_a_pin_that_overlaps_another_is_left_alone(box):
    pin_as_the_reference(box)
    box.start("buildx_buildkit_old0", cpus="2-9")
    result = init(box)
    assert "buildx_buildkit_old0 is pinned to CPUs 2-9" in result.stderr
    assert touched(result) == set()


def test_a_pin_that_splits_cores_is_copied_and_pointed_out(box):
    box.start("prod-api-1", labels={PROJECT: "prod"}, cpus="0-3", memory_nodes=CpuSet([0]))
    result = init(box)
    assert result.lanes["protected"]["cpus"] == "0-3"
    assert result.lanes["protected"]["memory_nodes"] == [0]
    assert "splits cores: whatever runs on CPUs 16-19" in result.stderr


def test_a_container_that_its_parent_confines_is_left_out(box):
    box.pin_unit("system.slice", CI)
    assert "sglang is left out of lane protected: system.slice" in init(box).stderr
    box.apply()


def test_what_cannot_be_read_or_pinned_is_said_and_left_out(box):
    box.put({cgroups.CONTROLLERS: ""})
    assert "needs cgroup v2" in init(box).stderr
    box.replace(containers=None, gpus=None)
    warnings = init(box).stderr
    assert "Docker is not running" in warnings
    assert "The GPUs are left out" in warnings


def test_one_unreadable_container_costs_only_itself(box, monkeypatch):
    inspect, broken = RecordedContainers.inspect, box.container("prod-db-1").id

    def failing(self, container_id):
        if container_id == broken:
            raise Incomplete("Docker did not answer within 20 s")
        return inspect(self, container_id)

    monkeypatch.setattr(RecordedContainers, "inspect", failing)
    result = init(box)
    assert "prod-db-1 cannot be read" in result.stderr
    assert result.lanes["protected"]["containers"] == ["prod-api-1", "sglang"]


def test_output_makes_its_folder_and_never_overwrites(box, tmp_path):
    path, link = tmp_path / "etc/hosttune.yaml", tmp_path / "link"
    result = cli("init", "--machine", box.path, "-o", path)
    assert (result.exit_code, result.stdout) == (0, "")
    assert path.read_text() == init(box).stdout
    path.write_text("mine")
    link.symlink_to(tmp_path / "nowhere")
    for taken in (path, link, tmp_path):
        result = cli("init", "--machine", box.path, "-o", taken)
        assert (result.exit_code, result.stdout) == (2, "")
        assert "never overwrites" in result.stderr
    assert cli("init", "--machine", box.path, "-o", path / "below").exit_code == 3
    assert path.read_text() == "mine"
    assert not link.exists()


NAMES = ["runner", "buildx_buildkit_a", "buildx_buildkit_b", "FORGEJO-ACTIONS-1", "vllm", "no", "9"]
UNITS = ["user.slice", "user@7.service", "nginx.service", "gitlab-runner.service"]
STEPS = (1_500_000, 2_300_000, 3_250_000)


def generated_machine(random):
    sockets, threads = random.choice([1, 2]), random.choice([1, 2])
    cores, steps = sockets * random.randint(1, 4), random.choice([(), STEPS])
    recording = machine(
        cores,
        threads,
        adjacent=random.random() < 0.5,
        sockets=sockets,
        span=random.choice([1, 1, 2, 8]),
        steps=steps,
        gpu_nodes=[0] * random.randint(0, 2),
    )
    files, every = recording.files, range(cores * threads)

    def some_cpus():
        first = random.choice(every)
        run = range(first, random.randint(first, every[-1]) + 1)
        return CpuSet(random.choice([run, random.sample(every, len(run))]))

    for path in (f"{CPU}/online", f"{CPU}/isolated", EFFICIENCY_CPUS):
        if random.random() < 0.25:
            files[path] = str(some_cpus())
    for _ in range(random.randint(0, 2)):
        cap = str(random.choice(STEPS[:2]))
        for path in (f"{CPUFREQ}/policy{cpu}/scaling_max_freq" for cpu in some_cpus()):
            files.update({path: cap} if path in files else {})
    for cpu in some_cpus() if random.random() < 0.15 else ():
        files.pop(f"{CPUFREQ}/policy{cpu}/cpuinfo_max_freq", None)
    if random.random() < 0.15:
        recording.units["system.slice"] = replace(recording.units["system.slice"], cpus=some_cpus())
    pins = [CpuSet(), CpuSet(), some_cpus(), some_cpus()] if random.random() < 0.7 else [CpuSet()]
    for name in random.sample(NAMES, random.randint(0, len(NAMES))):
        parent = random.choice([""] * 9 + ["hosttune-ci.slice", "hosttune-odd_one-x.slice"])
        recording.containers.append(
            replace(
                container(name, "x", random.choice([{}, {PROJECT: "p"}, {PROJECT: "q*"}])),
                cpus=random.choice(pins),
                running=random.random() < 0.8,
                legacy_gpu=random.random() < 0.2,
                cgroup_parent=parent if len(CpuSet.parse(files[f"{CPU}/online"])) > 1 else "",
            )
        )
    for name in random.sample(UNITS, random.randint(0, len(UNITS))):
        recording.units[name] = Unit(
            active_state=random.choice(["active", "active", "inactive"]),
            cgroup=f"/user.slice/{name}" if name.startswith("user@") else "",
            cpus=random.choice(pins),
        )
    for number, card in enumerate(recording.gpus or ()):
        limit = random.choice([600_000, 450_000, 450_500])
        recording.gpus[number] = replace(card, power_limit=limit)
    return recording


@settings(max_examples=60)
@given(st.randoms(use_true_random=True))
def test_any_machine_gets_a_config_that_applies(tmp_path_factory, random):
    recording = generated_machine(random)
    box = Box(tmp_path_factory.mktemp("any"), recording)
    caps = set(box.policies())
    units = {name: box.runs_on(name) for name in recording.units}
    init(box)
    box.apply()
    assert set(box.policies()) <= caps | {5_000_000, STEPS[-1]}, "it made up a cap"
    for old, new in zip(recording.gpus or (), box.recording().gpus or (), strict=True):
        assert new.power_limit == old.power_limit, "it made up a limit"
    assert {name: box.runs_on(name) for name in units} == units, "it moved a unit"
    online = CpuSet.parse(recording.files[f"{CPU}/online"])
    for old in recording.containers:
        if old.running and not old.cgroup_parent and CpuSet() != old.cpus & online != online:
            assert box.container(old.name).cpus & online == old.cpus & online, "it moved a pin"
    uncomment_suggestions(box)
    box.apply("--dry-run")
