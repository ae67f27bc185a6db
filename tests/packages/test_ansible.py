"""The role is linted here, and runs only against the guest."""

import os
import re

from tests.packages.artifacts import PROJECT, ansible_folder, run


def test_ansible_lint_passes_at_its_strictest(tmp_path):
    copy = tmp_path / "ansible"  # it leaves a cache in the project that it reads
    run("cp", "--recursive", PROJECT / "packaging/ansible", copy)
    environment = {**os.environ, "PATH": f"{ansible_folder()}:{os.environ['PATH']}"}
    options = ("--offline", "--strict", "--nocolor", "--profile=production")
    result = run("ansible-lint", *options, cwd=copy, env=environment)
    [linted] = re.findall(r"0 warning\(s\) \w+ (\d+) files", result.stderr)
    assert int(linted) >= len([*copy.glob("roles/*/tasks/*.yml")]) > 0
