"""hosttune and its libraries in one private folder, for every Python that the package serves."""

import csv
import platform
import shutil
import subprocess
import sys
from pathlib import Path

# Ubuntu 22.04, Debian 12, Ubuntu 24.04 and Debian 13.
PYTHONS = ("3.10", "3.11", "3.12", "3.13")
GLIBC = "2.28"
COMMON = "common"

UV = Path(sys.executable).with_name("uv")
# rich needs these only to show Markdown and source code. They would double the install time.
UNUSED: tuple[str, ...] = ("markdown_it_py", "mdurl", "pygments")
# dateutil needs this only to look up a zone by its place, which hosttune never asks for.
UNUSED += ("tzdata",)
UNUSED_FOLDERS = {"bin", "tests", "benchmarks", "__pycache__"}
# These record where and when the package was built.
BUILD_TRACES = {"RECORD", "direct_url.json", "uv_cache.json", "uv_build.json"}

Library = dict[Path, bytes]


def bundle(wheel: Path, target: Path, scratch: Path) -> list[str]:
    """What all Pythons share goes in once. Returns `FOLDER/NAME-VERSION` for each library."""
    resolved = {python: _resolve(wheel, python, scratch / python) for python in PYTHONS}
    placed: dict[str, Library] = {}
    for python, libraries in resolved.items():
        for name, files in libraries.items():
            is_shared = all(other.get(name) == files for other in resolved.values())
            placed[f"{COMMON if is_shared else f'python{python}'}/{name}"] = files
    for place, files in placed.items():
        for path, content in files.items():
            file = target / Path(place).parent / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
    subprocess.run(["strip", "--strip-unneeded", *target.rglob("*.so")], check=True)
    return sorted(placed)


def _resolve(wheel: Path, python: str, folder: Path) -> dict[str, Library]:
    system = f"{platform.machine()}-manylinux_{GLIBC.replace('.', '_')}"
    where = ["--python", sys.executable, "--target", folder, "--link-mode=copy"]
    wanted = ["--python-version", python, "--python-platform", system]
    # A rebuilt wheel keeps its name, which must not find an older one in uv's cache.
    fresh = ["--refresh-package", "hosttune"]
    subprocess.run([UV, "pip", "install", "--quiet", *where, *wanted, *fresh, wheel], check=True)
    libraries = {
        info.stem: _files(info)
        for info in folder.glob("*.dist-info")
        if info.name.partition("-")[0].lower() not in UNUSED
    }
    shutil.rmtree(folder)
    return libraries


def _files(info: Path) -> Library:
    rows = csv.reader((info / "RECORD").read_text(encoding="utf-8").splitlines())
    return {
        path: (info.parent / path).read_bytes()
        for path in (Path(row[0]) for row in rows)
        if UNUSED_FOLDERS.isdisjoint(path.parts[:-1]) and path.name not in BUILD_TRACES
    }
