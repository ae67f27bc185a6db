"""The rpm, as a file and beside the deb."""

import re

import pytest

from hosttune import __version__
from tests.packages.artifacts import PROJECT, UNITS, deb, python, rpm, run, unpack_rpm

SCRIPTS = ("PREIN", "POSTTRANS", "PREUN", "POSTUN")
PRESET = "lib/systemd/system-preset/90-hosttune.preset"
PROGRAMS = ("usr/bin/hosttune", "usr/lib/hosttune/legacy-gpu-containers")
MAN_PAGE = "usr/share/man/man8/hosttune.8.gz"
# The rpm's folder for what the deb keeps in another.
FOLDERS = {
    "usr/lib/systemd/system/": "lib/systemd/system/",
    "usr/share/zsh/vendor-completions/": "usr/share/zsh/site-functions/",
}


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return unpack_rpm(tmp_path_factory.mktemp("rpm"))


def query(template):
    return run("rpm", "--query", "--package", "--queryformat", template, rpm()).stdout


def files(root):
    return {
        str(path.relative_to(root)): (path.stat().st_mode, path.read_bytes())
        for path in root.rglob("*")
        if path.is_file() and path.parent.name != "DEBIAN"
    }


def test_it_says_what_the_deb_says():
    assert rpm().name == f"hosttune-{__version__}-1.{run('uname', '-m').stdout.strip()}.rpm"
    debs = run("dpkg-deb", "--field", deb(), "Description").stdout.replace("\n .\n", "\n")
    assert query("%{SUMMARY} %{DESCRIPTION}").lower().split() == debs.lower().split()


def test_it_holds_what_the_deb_holds(tree, unpacked):
    debs, rpms = files(unpacked), files(tree)
    for old, new in FOLDERS.items():
        debs = {name.replace(old, new): file for name, file in debs.items()}
    assert rpms.keys() - debs.keys() == {PRESET}
    assert debs.keys() - rpms.keys() == {
        "usr/share/doc/hosttune/changelog.gz",
        "usr/share/lintian/overrides/hosttune",
        "usr/share/python3/runtime.d/hosttune.rtupdate",
    }
    # The programs name their Python, and the man page has the day of its build.
    differing = {name for name in debs.keys() & rpms.keys() if debs[name] != rpms[name]}
    assert differing - {MAN_PAGE} == {*PROGRAMS}
    assert [*(tree / "etc").rglob("*")] == [tree / "etc/hosttune"]


def test_only_root_can_write_it_and_it_owns_no_folder_of_the_system():
    rows = query("[%{FILEMODES:perms} %{FILEUSERNAME}/%{FILEGROUPNAME} %{FILENAMES}\n]")
    assert {tuple(row.split()[:2]) for row in rows.splitlines()} == {
        (mode, "root/root") for mode in ("drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--")
    }
    assert [row for row in rows.splitlines() if "hosttune" not in row] == []


def test_it_lists_no_path_for_which_systemd_would_reload():
    """rpm matches a trigger as a plain prefix, so `system-preset` would count too."""
    watched = ("/usr/lib/systemd/system", "/etc/systemd/system")
    assert [path for path in query("[%{FILENAMES}\n]").split() if path.startswith(watched)] == []


def test_it_runs_on_the_python_that_it_requires_by_name(tree, tmp_path):
    [version] = re.findall(r"^python(.*)", query("[%{REQUIRENAME}\n]"), re.MULTILINE)
    for program in PROGRAMS:
        assert (tree / program).read_text().startswith(f"#!/usr/bin/python{version} -IS\n")
    text = (tree / PROGRAMS[0]).read_text()
    launcher = tmp_path / "launcher.py"
    launcher.write_text(text.replace('"/usr/lib/hosttune/', f'"{tree}/usr/lib/hosttune/'))
    demo = run(python(version), "-ISB", launcher, "demo", tmp_path / "demo", cwd=tmp_path)
    assert "(lane protected, drift)" in demo.stdout


def test_it_offers_none_of_its_libraries_to_other_packages():
    assert all(name.startswith("hosttune") for name in query("[%{PROVIDENAME}\n]").split())


def test_the_scripts_are_the_shared_ones_and_pass_shellcheck(tree, unpacked, tmp_path):
    shared = (PROJECT / "packaging/common/lifecycle.sh").read_text()
    assert all(shared in script.read_text() for script in unpacked.glob("DEBIAN/p*"))
    for name in SCRIPTS:
        (tmp_path / name).write_text(script := query(f"%{{{name}}}"))
        assert shared in script
    run("shellcheck", "--shell=sh", *SCRIPTS, cwd=tmp_path)
    assert re.findall(r"^enable (.*)", (tree / PRESET).read_text(), re.MULTILINE) == [*UNITS]


def test_rpmlint_finds_no_error_but_the_missing_signature_and_those_of_bundling():
    report = run("rpmlint", rpm(), code=None).stdout
    bundling = (
        "files-duplicated-waste",  # a library that differs by Python goes in whole for each
        "non-executable-script /usr/lib/hosttune/common/prometheus_client/",
    )
    errors = re.findall(r"^hosttune\S*: E: (.*)", report, re.MULTILINE)
    assert [error for error in errors if not error.startswith(bundling)] == ["no-signature"]
