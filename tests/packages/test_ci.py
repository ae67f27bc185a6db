"""The CI script, the GitHub workflow and the Makefile name the same checks."""

import re

import yaml

from tests.packages.artifacts import PROJECT


def script_targets():
    [line] = re.findall(r"^make --keep-going (.*)", (PROJECT / ".ci/run").read_text(), re.MULTILINE)
    return line.split()


def test_the_ci_script_runs_the_test_command_of_the_readme():
    [target] = re.findall(r"^make (test\S*)$", (PROJECT / "README.md").read_text(), re.MULTILINE)
    assert target in script_targets()


def test_the_workflow_has_a_job_for_the_ci_script_and_one_for_each_check_that_it_leaves_out():
    workflow = yaml.safe_load((PROJECT / ".github/workflows/ci.yml").read_text())
    short, *long = workflow["jobs"]["make"]["strategy"]["matrix"]["targets"]
    checks = re.findall(r"^((?:test|lint)[\w-]*):", (PROJECT / "Makefile").read_text(), re.M)
    assert short.split() == script_targets()
    assert sorted([*short.split(), *long]) == sorted(checks)
