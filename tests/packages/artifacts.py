"""Builds what the package tests need, with the Makefile's own rules."""

import subprocess
from functools import cache
from pathlib import Path

PROJECT = Path(__file__).parents[2]
PYTHONS = ("3.10", "3.11", "3.12", "3.13")
UNITS = ("hosttune-early.service", "hosttune.service", "hosttune.timer", "hosttune-daemon.service")
# What pip can be given. git holds only what is committed.
SOURCES = {
    "git": lambda: f"git+{PROJECT.as_uri()}",
    "sdist": lambda: built("hosttune-*.tar.gz"),
    "wheel": lambda: built("hosttune-*.whl"),
}


def run(*command, code=0, **options):
    __tracebackhide__ = True
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=900, **options
    )
    if code is not None and result.returncode != code:
        output = result.stdout + result.stderr
        raise AssertionError(f"{command} exited with {result.returncode}\n{output}")
    return result


@cache
def make(target):
    run("make", "-C", PROJECT, target)
    return PROJECT / target


def built(pattern, target="deb"):
    make(target)
    [path] = PROJECT.glob(f"dist/{pattern}")
    return path


def deb():
    return built("hosttune_*.deb")


def rpm():
    return built("hosttune-*.rpm", "rpm")


def unpack_rpm(root):
    root.mkdir(exist_ok=True)
    run("bash", "-o", "pipefail", "-c", 'rpm2archive - <"$0" | tar -xz', rpm(), cwd=root)
    return root


def python(version):
    return make(f"build/python{version}/bin/python")


def ansible_folder():
    return make("build/ansible/.ready").with_name("bin")
