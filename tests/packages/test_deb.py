"""The Debian package, as a file."""

import ast
import os
import re
import shlex
import sys

import pytest

from hosttune import __version__
from hosttune.cli.main import COMMANDS
from tests.packages.artifacts import PROJECT, PYTHONS, UNITS, deb, python, run

CONFIG = "version: 1\nlanes: {protected: {cores: 0-3}, prod: {cores: 4-5}, ci: {cores: rest}}\n"


def test_its_name_and_what_it_brings(unpacked):
    architecture = run("dpkg", "--print-architecture").stdout.strip()
    assert deb().name == f"hosttune_{__version__}_{architecture}.deb"
    examples = [path.name for path in PROJECT.glob("etc/*/*.yaml")]
    assert examples
    assert (unpacked / "usr/share/hosttune/alerts.yml").exists()
    for name in examples:
        assert unpacked.joinpath("usr/share/doc/hosttune/examples", name).exists()
    for source, folder in {
        "hosttune/config/schema.json": "usr/share/hosttune",
        "etc/grafana/dashboard.json": "usr/share/hosttune",
        **{f"systemd/{unit}": "usr/lib/systemd/system" for unit in UNITS},
    }.items():
        shipped = unpacked / folder / os.path.basename(source)
        assert shipped.read_bytes() == (PROJECT / source).read_bytes()


def test_the_links_in_its_copy_of_the_docs_lead_somewhere(unpacked):
    targets = [
        page.parent / link
        for page in (unpacked / "usr/share/doc/hosttune").rglob("*.md")
        for link in re.findall(r"\]\(([\w./-]+)[)#]", page.read_text())
    ]
    assert "alerts.yml" in {target.name for target in targets}
    assert [target for target in targets if not target.exists()] == []


def test_it_brings_no_active_config(unpacked):
    assert [*(unpacked / "etc").rglob("*")] == [unpacked / "etc/hosttune"]


def test_only_root_can_write_it():
    lines = run("dpkg-deb", "--contents", deb()).stdout.splitlines()
    assert {tuple(line.split()[:2]) for line in lines} == {
        (mode, "root/root") for mode in ("drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--")
    }


def test_it_holds_no_path_of_the_machine_that_built_it(unpacked):
    run("grep", "--recursive", "--fixed-strings", f"{PROJECT}/dist", unpacked, code=1)


def test_lintian_finds_no_error_but_the_missing_licence():
    report = run("lintian", "--fail-on=none", deb()).stdout
    assert re.findall(r"^E: hosttune: (.*)", report, re.MULTILINE) == ["no-copyright-file"]


def test_the_scripts_pass_shellcheck_and_know_every_unit(unpacked):
    scripts = [*unpacked.glob("DEBIAN/p*"), *unpacked.glob("usr/share/python3/runtime.d/*")]
    run("shellcheck", *scripts)
    [listed] = re.findall(r'^UNITS="(.*)"', (unpacked / "DEBIAN/postinst").read_text(), re.M)
    assert sorted(listed.split()) == sorted(path.name for path in PROJECT.glob("systemd/*"))


def test_the_man_page_is_clean_and_covers_every_command(unpacked):
    page = unpacked / "usr/share/man/man8/hosttune.8.gz"
    shown = run("man", "--warnings", "--local-file", page, env={**os.environ, "MANWIDTH": "200"})
    assert shown.stderr == ""
    assert re.findall(r"^   (\w+) \[OPTIONS\]", shown.stdout, re.MULTILINE) == [*COMMANDS]
    assert re.findall(r"^   sweep (\w+) \[", shown.stdout, re.MULTILINE) == [
        "compare",
        "cpu",
        "gpu",
    ]
    for word in ("--plot", "--dry-run", "--release KINDS", "max_frequency", "power_limit", *UNITS):
        assert word in shown.stdout


def imported_libraries():
    """Most are imported late, so running a command would not show that they are all there."""
    for source in PROJECT.glob("hosttune/**/*.py"):
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


@pytest.mark.parametrize("version", PYTHONS)
def test_it_runs_on_each_python_with_nothing_else_installed(version, launcher, unpacked, tmp_path):
    isolated = (python(version), "-ISB")
    demo = run(*isolated, launcher, "demo", tmp_path / "demo", cwd=tmp_path)
    assert "(lane protected, drift)" in demo.stdout
    assert "did you mean max_frequency?" in demo.stdout

    not_bundled = ("matplotlib", "numpy", "_typeshed")
    modules = sorted({name for name in imported_libraries() if not name.startswith(not_bundled)})
    folders = [f"{unpacked}/usr/lib/hosttune/{name}" for name in ("common", f"python{version}")]
    script = f"import sys; sys.path += {folders}; import {', '.join(modules)}, yaml.cyaml"
    run(*isolated, "-Werror", "-c", script, cwd=tmp_path)


def bash(script, line):
    words = line.split(" ")
    program = (
        f"source {script}; COMP_WORDS=({shlex.join(words)}); COMP_CWORD={len(words) - 1}\n"
        "read -ra words < <(complete -p hosttune); ${words[-2]} hosttune\n"
        'printf "%s\\n" "${COMPREPLY[@]}"'
    )
    return "bash", "--norc", "-c", program


def fish(script, line):
    return "fish", "--no-config", "-c", f"source {script}; complete -C '{line}' | cut -f1"


def zsh(script, line):
    """zsh completes only on a terminal. Tab inserts every match, and the line is then printed."""
    setup = (
        f"fpath=({script.parent} $fpath); autoload compinit; compinit -uD; unsetopt list_ambiguous"
    )
    program = f"""
        zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell {shlex.quote(setup)}
        zpty -w shell 'zstyle ":completion:*" completer _all_matches _complete'
        zpty -w shell 'zstyle ":completion:*" insert true'
        zpty -w shell $'{line}\\t\\C-aprint -l BEGIN \\C-e FINISHED""$((1+1))'
        zpty -r -m shell output '*FINISHED2*'
        output=${{output//$'\\r'}}
        print -l -- ${{${{=output##*BEGIN}}[{line.count(" ") + 1},-2]}}
    """
    return "timeout", "60", "zsh", "-fc", program


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        (bash, "bash-completion/completions/hosttune"),
        (zsh, "zsh/vendor-completions/_hosttune"),
        (fish, "fish/vendor_completions.d/hosttune.fish"),
    ],
    ids=["bash", "zsh", "fish"],
)
def test_completions_offer_commands_options_and_lanes(shell, script, launcher, unpacked, tmp_path):
    (tmp_path / "hosttune.yaml").write_text(CONFIG)
    (tmp_path / "hosttune").write_text(f'#!/bin/sh\nexec {sys.executable} -ISB {launcher} "$@"\n')
    (tmp_path / "hosttune").chmod(0o755)
    environment = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "TERM": "dumb",
        "HOSTTUNE_CONFIG": str(tmp_path / "hosttune.yaml"),
    }
    for line, offered in {
        "hosttune re": {"recall", "resume", "revert"},
        "hosttune check --con": {"--config", "--config-only"},
        "hosttune get pro": {"protected", "prod"},
    }.items():
        result = run(*shell(unpacked / "usr/share" / script, line), env=environment, cwd=tmp_path)
        assert set(result.stdout.split()) == offered, line
