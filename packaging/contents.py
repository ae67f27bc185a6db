"""What the deb and the rpm both hold, and what they say of themselves."""

import gzip
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bundle import COMMON, PYTHONS, bundle

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parent
PRIVATE, DOCS = "usr/lib/hosttune", "usr/share/doc/hosttune"

MAINTAINER = "hosttune <packages@hosttune.invalid>"
SUMMARY = "divide a host's CPU into lanes, and keep them that way"
DESCRIPTION = """\
One file names the cores once. Frequency caps, the cpusets of containers and
systemd units, and GPU power limits are derived from it, and healed when
something undoes them.

The package brings no active config, and changes no setting until
/etc/hosttune/hosttune.yaml exists."""

PROGRAMS = {"hosttune": "usr/bin", "legacy-gpu-containers": PRIVATE}
PROJECT_FILES = {
    "hosttune/config/schema.json": "usr/share/hosttune",
    "packaging/prometheus/alerts.yml": "usr/share/hosttune",
    "etc/grafana/dashboard.json": "usr/share/hosttune",
    "etc/hosttune/*": f"{DOCS}/examples",
    "etc/examples/*": f"{DOCS}/examples",
    "README.md": DOCS,
    "CHANGELOG.md": DOCS,
    "docs/*": f"{DOCS}/docs",
}
COMPLETIONS = {
    "bash": "usr/share/bash-completion/completions/hosttune",
    "fish": "usr/share/fish/vendor_completions.d/hosttune.fish",
}


@dataclass(frozen=True)
class Family:
    """Where distributions differ."""

    python: str
    site_packages: str
    units: str
    zsh_completions: str


@contextmanager
def laid_out(wheel: Path, family: Family) -> Iterator[Path]:
    """A root with the package's files. Its parent is free for scratch work."""
    this_python = f"3.{sys.version_info.minor}"
    if this_python not in PYTHONS:
        sys.exit(f"build with one of Python {', '.join(PYTHONS)}: give make PYTHON=python3.X")
    os.umask(0o022)
    os.environ.setdefault("SOURCE_DATE_EPOCH", str(int(time.time())))
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        libraries = bundle(wheel, root / PRIVATE, Path(scratch))
        write(root / DOCS / "bundled", "".join(f"{line}\n" for line in libraries).encode())
        _add_project_files(root, family)
        _add_generated_files(root, family, this_python)
        yield root


def package_version(wheel: Path) -> str:
    """A pre-release has to sort before its release, which dpkg and rpm spell with a tilde."""
    version = wheel.name.split("-")[1]
    return re.sub(r"(?<=\d)(a|b|rc)(?=\d)", r"~\1", version).replace(".dev", "~~dev")


def lifecycle(folder: Path) -> str:
    """The start of each script of the package that is described in this folder."""
    parts = (HERE / "common/lifecycle.sh", folder / "control-units.sh")
    return "\n".join(["set -e\n", *(part.read_text() for part in parts)]).rstrip()


def filled(template: Path, **values: object) -> bytes:
    """Its marks look like @name@, since `$` is the shell's and `%` is rpm's."""
    return re.sub(r"@(\w+)@", lambda mark: str(values[mark[1]]), template.read_text()).encode()


def write(path: Path, content: bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)


def output(*command: str | Path, **variables: str) -> bytes:
    return subprocess.check_output(command, env={**os.environ, **variables})


def _add_project_files(root: Path, family: Family) -> None:
    for name, folder in PROGRAMS.items():
        write(root / folder / name, filled(HERE / "common" / name, **vars(family)), 0o755)
    places = {
        source: root / folder / source.name
        for pattern, folder in {**PROJECT_FILES, "systemd/hosttune*": family.units}.items()
        for source in PROJECT.glob(pattern)
    }
    for source, place in places.items():
        write(place, _relinked(source, places) if source.suffix == ".md" else source.read_bytes())
    (root / "etc/hosttune").mkdir(parents=True)


def _relinked(page: Path, places: dict[Path, Path]) -> bytes:
    """The package keeps the files outside docs/ in other places than the checkout does."""

    def moved(link: re.Match[str]) -> str:
        target = places[Path(os.path.normpath(page.parent / link[0]))]
        return os.path.relpath(target, places[page].parent)

    return re.sub(r"(?<=\]\()\.\./[^)#]+", moved, page.read_text(encoding="utf-8")).encode()


def _add_generated_files(root: Path, family: Family, python: str) -> None:
    """Made by the bundled code itself: a completion script has to suit the click that answers."""
    folders = os.pathsep.join(str(root / PRIVATE / name) for name in (COMMON, f"python{python}"))
    run = (sys.executable, "-B", "-S")
    page = output(*run, HERE / "man_page.py", PYTHONPATH=folders)
    write(root / "usr/share/man/man8/hosttune.8.gz", gzip.compress(page, mtime=0))
    for shell, path in {**COMPLETIONS, "zsh": f"{family.zsh_completions}/_hosttune"}.items():
        ask = {"PYTHONPATH": folders, "_HOSTTUNE_COMPLETE": f"{shell}_source"}
        write(root / path, output(*run, root / PRIVATE / COMMON / "hosttune/__main__.py", **ask))
