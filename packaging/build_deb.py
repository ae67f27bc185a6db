"""build_deb.py WHEEL FOLDER: writes FOLDER/hosttune_VERSION_ARCH.deb. It needs no root."""

import gzip
import hashlib
import os
import re
import subprocess
import sys
import tempfile
import time
from email.utils import formatdate
from pathlib import Path
from string import Template

from bundle import COMMON, GLIBC, PYTHONS, bundle

HERE = Path(__file__).resolve().parent
PROJECT, DEB = HERE.parent, HERE / "deb"
PRIVATE, DOCS = "usr/lib/hosttune", "usr/share/doc/hosttune"

PROGRAMS = {
    "hosttune": "usr/bin",
    "legacy-gpu-containers": PRIVATE,
    "hosttune.rtupdate": "usr/share/python3/runtime.d",
}
PROJECT_FILES = {
    "systemd/hosttune*": "usr/lib/systemd/system",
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
    "zsh": "usr/share/zsh/vendor-completions/_hosttune",
    "fish": "usr/share/fish/vendor_completions.d/hosttune.fish",
}
SCRIPTS = ("preinst", "postinst", "prerm", "postrm")


def build(wheel: Path, folder: Path) -> Path:
    this_python = f"3.{sys.version_info.minor}"
    if this_python not in PYTHONS:
        sys.exit(f"build with one of Python {', '.join(PYTHONS)}: make deb PYTHON=python3.X")
    version = debian_version(wheel.name.split("-")[1])
    architecture = _output("dpkg", "--print-architecture").decode().strip()
    package = folder / f"hosttune_{version}_{architecture}.deb"
    os.umask(0o022)
    os.environ.setdefault("SOURCE_DATE_EPOCH", str(int(time.time())))
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        libraries = bundle(wheel, root / PRIVATE, Path(scratch))
        _write(root / DOCS / "bundled", "".join(f"{line}\n" for line in libraries).encode())
        _add_project_files(root)
        _add_generated_files(root, this_python)
        _add_control_files(root, version, architecture)
        # The same compression wherever it is built: Ubuntu would choose zstd.
        _output("dpkg-deb", "--root-owner-group", "-Zxz", "--build", root, package)
    return package


def debian_version(version: str) -> str:
    """A pre-release has to sort before its release, which dpkg spells with a tilde."""
    return re.sub(r"(?<=\d)(a|b|rc)(?=\d)", r"~\1", version).replace(".dev", "~~dev")


def _add_project_files(root: Path) -> None:
    for name, folder in PROGRAMS.items():
        _write(root / folder / name, (DEB / name).read_bytes(), 0o755)
    places = {
        source: root / folder / source.name
        for pattern, folder in PROJECT_FILES.items()
        for source in PROJECT.glob(pattern)
    }
    for source, place in places.items():
        _write(place, _relinked(source, places) if source.suffix == ".md" else source.read_bytes())
    _write(root / "usr/share/lintian/overrides/hosttune", (DEB / "lintian-overrides").read_bytes())
    (root / "etc/hosttune").mkdir(parents=True)


def _relinked(page: Path, places: dict[Path, Path]) -> bytes:
    """The package keeps the files outside docs/ in other places than the checkout does."""

    def moved(link: re.Match[str]) -> str:
        target = places[Path(os.path.normpath(page.parent / link[0]))]
        return os.path.relpath(target, places[page].parent)

    return re.sub(r"(?<=\]\()\.\./[^)#]+", moved, page.read_text(encoding="utf-8")).encode()


def _add_generated_files(root: Path, python: str) -> None:
    """Made by the bundled code itself: a completion script has to suit the click that answers."""
    folders = os.pathsep.join(str(root / PRIVATE / name) for name in (COMMON, f"python{python}"))
    run = (sys.executable, "-B", "-S")
    page = _output(*run, HERE / "man_page.py", PYTHONPATH=folders)
    _write(root / "usr/share/man/man8/hosttune.8.gz", gzip.compress(page, mtime=0))
    for shell, path in COMPLETIONS.items():
        ask = {"PYTHONPATH": folders, "_HOSTTUNE_COMPLETE": f"{shell}_source"}
        _write(root / path, _output(*run, root / PRIVATE / COMMON / "hosttune/__main__.py", **ask))


def _add_control_files(root: Path, version: str, architecture: str) -> None:
    maintainer = re.findall(r"^Maintainer: (.*)", (DEB / "control").read_text(), re.MULTILINE)[0]
    date = formatdate(int(os.environ["SOURCE_DATE_EPOCH"])).replace("-0000", "+0000")
    changelog = (
        f"hosttune ({version}) unstable; urgency=medium\n\n  * Package of hosttune {version}.\n\n"
        f" -- {maintainer}  {date}\n"
    )
    _write(root / DOCS / "changelog.gz", gzip.compress(changelog.encode(), mtime=0))
    files = sorted(filter(Path.is_file, root.rglob("*")))
    sums = (f"{hashlib.md5(f.read_bytes()).hexdigest()}  {f.relative_to(root)}\n" for f in files)
    _write(root / "DEBIAN/md5sums", "".join(sums).encode())
    control = Template((DEB / "control").read_text()).substitute(
        version=version,
        architecture=architecture,
        kibibytes=sum(file.stat().st_size // 1024 + 1 for file in files),
        glibc=GLIBC,
        oldest_python=PYTHONS[0],
        next_python=f"3.{int(PYTHONS[-1].removeprefix('3.')) + 1}",
    )
    _write(root / "DEBIAN/control", control.encode())
    shared = (DEB / "shared.sh").read_bytes()
    for name in SCRIPTS:
        script = (DEB / name).read_bytes().replace(b"#SHARED#\n", shared)
        _write(root / "DEBIAN" / name, script, 0o755)


def _write(path: Path, content: bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(mode)


def _output(*command: str | Path, **variables: str) -> bytes:
    return subprocess.check_output(command, env={**os.environ, **variables})


if __name__ == "__main__":
    print(build(*map(Path, sys.argv[1:])))
