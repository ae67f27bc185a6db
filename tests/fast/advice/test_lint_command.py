"""lint's output, the files it reads, and the action and hooks that run it."""

import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from hosttune.cli.main import cli
from hosttune.data.workstation import workstation
from hosttune.machine.recorded.format import save_recording

ROOT = Path(__file__).parents[3]
PIN = "taskset -c 0-3 make\n"
CONFIG = "version: 1\nlanes:\n  protected: {cores: 0-3}\n  ci-jobs: {cores: 4-11}\n"
WITH_LANES = ("-c", "hosttune.yaml", "--machine", "box.json")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def _lanes():
    Path("hosttune.yaml").write_text(CONFIG)
    save_recording("box.json", workstation())


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def lint(*arguments):
    return CliRunner().invoke(cli, ["lint", *arguments])


def findings(*arguments):
    return json.loads(lint("--format", "json", *arguments).stdout)["findings"]


def paths(*arguments):
    return [finding["path"] for finding in findings(*arguments)]


def test_a_finding_says_where_what_and_the_fix():
    write({"gpu.sh": "W=400\nnvidia-smi -pl $W\n"})
    result = lint()
    assert result.exit_code == 1
    (line,) = result.stdout.splitlines()
    assert line.startswith("gpu.sh:1:3: ")
    assert all(part in line for part in ("'400'", "nvidia-smi", "W on line 2", "`power_limit`"))


def test_no_config_is_read_unless_asked_for(monkeypatch):
    monkeypatch.setenv("HOSTTUNE_CONFIG", "missing.yaml")
    result = lint()
    assert (result.exit_code, result.output) == (0, "")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a.sh", "gone"], "gone"),
        (["-c", "gone.yaml", "--machine", "box.json"], "gone.yaml"),
        (["--machine", "box.json"], "-c"),
    ],
)
@pytest.mark.usefixtures("_lanes")
def test_refusals_print_no_findings(arguments, cause):
    write({"a.sh": PIN})
    result = lint(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_a_file_name_cannot_forge_a_line_or_an_annotation():
    write({"a,b:%\n::error::.sh": PIN})
    assert len(lint().stdout.splitlines()) == 1
    (line,) = lint("--format", "github").stdout.splitlines()
    assert line.startswith("::error file=a%2Cb%3A%25%0A%3A%3Aerror%3A%3A.sh,line=1,col=12::hard")


@pytest.mark.parametrize(
    ("line", "cpus"),
    [
        ("taskset -c 0-6:2,9 a", "0,2,4,6,9"),
        ("taskset 0xf0 a", "4-7"),
        ("taskset 10 a", "4"),
        ("taskset 1,00000001 a", "0,32"),
        ("for c in {4..7}; do taskset -c $c a; done", "4-7"),
        ("OMP_PLACES={0:2}:3:4,20", "0-1,4-5,8-9,20"),
        ("OMP_PLACES={7:3:-2}", "3,5,7"),
        ("KMP_AFFINITY=verbose,proclist=[1,{2,3}],explicit,0", "1-3"),
        ("VLLM_CPU_OMP_THREADS_BIND='0-1|8-9'", "0-1,8-9"),
        ("cpupower -c 4-7 frequency-set -u 3GHz", "4-7"),
        ("cpupower frequency-set -u 3", None),
        ("numactl -C '!0-3' a", None),
        ("taskset -c 0-99999999999 a", None),
        ("taskset -c 0-3:0 a", None),
        ("virsh vcpupin web 0 0-7,^3", "0-2,4-7"),
        ("vfio-isolate irq-affinity mask C4-5,9", "4-5,9"),
        ("vfio-isolate irq-affinity mask M3c", "2-5"),
        ("echo 1,00000003 > /proc/irq/9/smp_affinity", "0-1,32"),
        ("echo 'isolated_cores=0-7,!2-5' > /etc/tuned/a/tuned.conf", "0-1,6-7"),
        ("echo isolated_cores=0xf0 > /etc/tuned/a/tuned.conf", "4-7"),
        ("echo 2400000 | tee /sys/devices/system/cpu/cpu[2-5]/cpufreq/scaling_max_freq", "2-5"),
    ],
)
def test_the_cpus_that_a_value_names(line, cpus):
    write({"a.sh": line})
    assert [finding["cpus"] for finding in findings()] == [cpus]


@pytest.mark.parametrize(
    ("line", "keys"),
    [
        ("echo 60 > $cpu/intel_pstate/max_perf_pct", "max_frequency"),
        ("echo 60 > $cpu/intel_pstate/min_perf_pct", "min_frequency"),
        ("cpupower frequency-set -d 3GHz", "min_frequency"),
        ("echo 1 > $cpu/intel_pstate/no_turbo", "boost"),
        ("echo 0 > $cpu/cpufreq/boost", "boost"),
        ("dcgmi config --set -P 150", "power_limit gpus"),
        ("rocm-smi --setpoweroverdrive 150", "power_limit gpus"),
        ("xpu-smi config -d 0 --powerlimit 150", "power_limit gpus"),
        ("echo 150000000 > $hwmon/power1_cap", "power_limit gpus"),
        ("pqos -e llc:1=0xf", "max_cache"),
        ("echo MB:0=40 > /sys/fs/resctrl/ci/schemata", "max_bandwidth"),
        ("cset shield -c 2-3", "exclusive"),
        ("echo 2 > /proc/irq/9/smp_affinity_list", "interrupts exclusive"),
        ("virsh emulatorpin web 2", "vms"),
        ("vfio-isolate cpu-governor performance C2", "governor"),
        ("0 9 * * Mon-Fri root nvidia-smi -pl 200", "power_limit gpus profiles"),
        ("0 * * * 6 root cpupower frequency-set -u 3GHz", "max_frequency profiles"),
        ("*/5 * * * * root nvidia-smi -pl 200", "power_limit gpus"),
        ("0 9 * * * root virsh emulatorpin web 2", "vms"),
        ("nvidia-smi -lgc 1400", "max_clock gpus"),
    ],
)
def test_a_fix_names_the_keys_of_the_config_that_replace_the_value(line, keys):
    write({"a.sh": line})
    (finding,) = findings()
    assert re.findall(r"`(\w+)`", finding["fix"]) == keys.split()
    schema = (ROOT / "hosttune/config/schema.json").read_text()
    assert all(f'"{key}":' in schema for key in keys.split())


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("pin.py", "os.system('taskset -c 0 a')", "a language that lint does not read"),
        ("pom.xml", "<project/>", "prose, data"),
        ("pin.sh", PIN.encode("utf-16"), "UTF-16"),
        ("app.cfg", "[main]\nsize = 3\n", "neither its name nor its first lines"),
        ("hosttune.yaml", CONFIG, "hosttune config"),
    ],
)
def test_a_file_that_is_not_read_is_said_to_be_skipped_only_if_it_was_named(name, content, reason):
    write({name: content, "clean.sh": "true\n"})
    assert lint().output == ""
    result = lint(".", f"./{name}", "clean.sh")
    assert (result.exit_code, result.stdout) == (0, "")
    (warning,) = result.stderr.splitlines()
    assert warning.startswith(f"warning: skipped {name}: ")
    assert reason in warning
    (skip,) = json.loads(lint("--format", "json", name).stdout)["skipped"]
    assert (skip["path"], skip["incomplete"]) == (name, False)
    assert reason in skip["reason"]
    assert lint("--format", "github", name).stdout.startswith(f"::warning file={name}")


def test_a_callers_value_names_the_line_that_uses_it():
    write({"all.sh": "export CPUS=4-7\n./one.sh\n", "one.sh": "\ntaskset -c $CPUS a\n"})
    (finding,) = findings()
    assert (finding["path"], finding["line"], finding["column"]) == ("all.sh", 1, 13)
    assert "CPUS at one.sh:2" in finding["message"]


@pytest.mark.usefixtures("_lanes")
def test_with_a_config_a_finding_names_its_lanes():
    write({"a.sh": "docker run --cpuset-cpus 8-11,20 a\ntaskset -c 2-5,12 a\n"})
    inside, across = lint(*WITH_LANES).stdout.splitlines()
    assert "(8-11,20 is inside `ci-jobs`); use --cgroup-parent=hosttune-ci_jobs.slice" in inside
    assert "(2-3 is inside `protected`, 4-5 is inside `ci-jobs`, 12 is in no lane)" in across
    report = json.loads(lint("--format", "json", *WITH_LANES).stdout)
    assert report["config_hash"]
    assert report["findings"][1]["lanes"] == {"protected": "2-3", "ci-jobs": "4-5"}


IGNORES = {
    ".gitignore": "\ufeff/top.sh\r\nbuild/\r\n*.gen.sh\r\nsome/**\r\n!some/kept.sh\r\n!\r\nx\\\r\n",
    "sub/.gitignore": "!wanted.gen.sh\nlocal.sh\n!build/kept.sh\n",
    "only/.gitignore": "*\n!*/\n!*.mk.sh\n",
}
SCRIPTS = "top local a.gen build/a some/a some/kept some/deep/a only/a only/deep/a.mk only/deep/a"
SCRIPTS += " sub/top sub/local sub/wanted.gen sub/b.gen sub/build/kept .hidden/a"
NOT_IGNORED = ".hidden/a local only/deep/a.mk some/kept sub/top sub/wanted.gen"


def test_gitignore_is_read_as_git_reads_it():
    write(IGNORES | {f"{name}.sh": PIN for name in SCRIPTS.split()})
    expected = [f"{name}.sh" for name in NOT_IGNORED.split()]
    assert paths() == expected
    if shutil.which("git"):
        subprocess.run(["git", "init", "-q"], check=True)
        listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard", "*.sh"])
        assert listed.decode().split() == expected


def test_rules_above_the_path_hold_unless_they_ignore_the_path_itself():
    write(IGNORES | {f"{name}.sh": PIN for name in SCRIPTS.split()})
    write({".git/info/exclude": "top.sh\n", ".git/hooks/a.sh": PIN})
    assert paths("sub") == ["sub/wanted.gen.sh"]
    assert paths("build", "top.sh", "./top.sh") == ["build/a.sh", "top.sh"]
    assert not any(path.startswith(".git/") for path in paths())


def test_odd_files_do_not_stop_the_run():
    write(
        {
            "binary.sh": b"\0" + PIN.encode(),
            "deep.yml": "cpuset: " + "[" * 50_000,
            "deep.sh": "taskset " + '"$(' * 5000,
            "latin.sh": b"# caf\xe9\n" + PIN.encode(),
            "latin.yml": b"name: caf\xe9 \x1b \xe2\x80\xa8\ncpuset: 0-3\n",
            "laughs.yml": "a0: &a0 [taskset]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40)),
            "loop.sh": "f() { A=$B$B; B=$A$A; taskset -c $A x; }",
        }
    )
    os.mkfifo("pipe.sh")
    os.symlink(".", "again")
    os.symlink("gone", "dangling.sh")
    assert [(f["path"], f["line"]) for f in findings()] == [("latin.sh", 2), ("latin.yml", 2)]


def test_an_unreadable_folder_is_incomplete_and_hides_nothing_else(monkeypatch):
    write({"a.sh": PIN, "locked/b.sh": PIN})
    scandir = os.scandir

    def refuse(path):  # a mode would not stop root
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse)
    result = lint()
    assert result.exit_code == 3
    assert result.stdout.startswith("a.sh:1:12:")
    assert "locked: Permission denied" in result.stderr


def test_jumbled_text_never_crashes_and_is_placed_inside_its_file():
    pieces = [*"\n\n\n\t   '\"`\\$(){}[]|&;<>#=:,-*", "<<A", "${", "$(", "{{", "}}", ": ", "- "]
    pieces += ["taskset", "0-3", "X=", "$X", "echo ", "tee ", "cpuset.cpus", "RUN ", "ENV ", "run"]
    pieces += ["taskset -c 0-3 ", "\ncpuset: 0-3\n", "X=1 ", "taskset -c $X ", "env", "for ", "if "]
    pieces += ["taskset -c ", "cpuset: ", "CPUAffinity=", "ExecStart=", "numactl ", "printf "]
    pieces += ["read ", "-a ", "mapfile ", "while ", "done", "X=(", "X[", "${X[", "cd ", "make "]
    pieces += ["function ", "cat ", "virsh ", "vcpupin ", "<vcpu cpuset=", "RUN+=", "1.sh ", "IFS="]
    chance = random.Random(5)
    endings = ("sh", "mk", "dockerfile", "env", "yml", "toml", "service", "xml", "rules", "conf")
    files = {
        f"{number}.{ending}": "".join(chance.choices(pieces, k=chance.randint(1, 30)))
        for number in range(200)
        for ending in endings
    }
    write(files)
    found = findings()
    assert found
    for finding in found:
        line = files[finding["path"]].split("\n")[finding["line"] - 1]
        assert finding["column"] <= len(line)


def run_installed(command, **variables):
    """Runs a command where `hosttune` is this checkout, as the action and the hooks install it."""
    write({"hosttune/bin/hosttune": f'#!/bin/sh\nexec "{sys.executable}" -m hosttune "$@"\n'})
    os.chmod("hosttune/bin/hosttune", 0o755)
    variables |= {"PATH": f"{Path.cwd()}/hosttune/bin:{os.defpath}", "PYTHONPATH": str(ROOT)}
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def run_action(**inputs):
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    assert not any("${{" in step["run"] for step in action["runs"]["steps"])
    step = action["runs"]["steps"][-1]
    values = {name: spec["default"] for name, spec in action["inputs"].items()} | inputs
    variables = {key: values[value.split(".")[1].strip(" }")] for key, value in step["env"].items()}
    command = ["bash", "-eo", "pipefail", "-c", step["run"]]
    return run_installed(command, RUNNER_TEMP=str(Path.cwd()), **variables)


@pytest.mark.usefixtures("_lanes")
def test_the_action_lints_its_paths_and_checks_a_config():
    write({"-a $(b).sh": PIN, "c/d.sh": PIN, "other.sh": PIN, "bad.yaml": "version: 1\nlane: 1\n"})
    linted = run_action(paths="-a $(b).sh\nc\n", config="hosttune.yaml", machine="box.json")
    assert linted.returncode == 1
    assert [line.split(",")[0] for line in linted.stdout.splitlines()] == [
        "::error file=-a $(b).sh",
        "::error file=c/d.sh",
    ]
    assert "inside `protected`" in linted.stdout
    assert run_action(command="check", config="hosttune.yaml", machine="box.json").returncode == 0
    assert "::error file=bad.yaml,line=2" in run_action(command="check", config="bad.yaml").stderr
    assert run_action(command="version").returncode == 2


def test_the_hooks_take_several_files():
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    entries = {hook["id"]: shlex.split(hook["entry"]) for hook in hooks}
    write({"a.sh": PIN, "b c.yaml": CONFIG, "bad.yaml": "version: 1\nlane: 1\n"})
    assert run_installed([*entries["hosttune-lint"], "b c.yaml", "a.sh"]).returncode == 1
    assert run_installed([*entries["hosttune-check"], "b c.yaml"]).returncode == 0
    refused = run_installed([*entries["hosttune-check"], "bad.yaml", "b c.yaml"])
    assert refused.returncode == 2
    assert "bad.yaml:2:1" in refused.stderr


def test_the_fix_for_a_makefile_survives_makes_own_expansion():
    write({"Makefile": "run:\n\tdocker run --cpuset-cpus=0-3 image\n"})
    assert '"$(shell hosttune get LANE)"' in lint().stdout
