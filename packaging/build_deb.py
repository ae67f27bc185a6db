"""build_deb.py WHEEL FOLDER: writes FOLDER/hosttune_VERSION_ARCH.deb. It needs no root."""

import gzip
import hashlib
import os
import sys
from email.utils import formatdate
from pathlib import Path

from bundle import GLIBC, PYTHONS
from contents import (
    DESCRIPTION,
    DOCS,
    HERE,
    MAINTAINER,
    SUMMARY,
    Family,
    filled,
    laid_out,
    lifecycle,
    output,
    package_version,
    write,
)

DEB = HERE / "deb"
DEBIAN = Family(
    python="python3",
    site_packages="/usr/lib/python3/dist-packages",
    units="usr/lib/systemd/system",
    zsh_completions="usr/share/zsh/vendor-completions",
)
SCRIPTS = ("preinst", "postinst", "prerm", "postrm")


def build(wheel: Path, folder: Path) -> Path:
    version = package_version(wheel)
    architecture = output("dpkg", "--print-architecture").decode().strip()
    package = folder / f"hosttune_{version}_{architecture}.deb"
    with laid_out(wheel, DEBIAN) as root:
        _add_debian_files(root, version)
        _add_control_files(root, version, architecture)
        # The same compression wherever it is built: Ubuntu would choose zstd.
        output("dpkg-deb", "--root-owner-group", "-Zxz", "--build", root, package)
    return package


def _add_debian_files(root: Path, version: str) -> None:
    _add_script(root / "usr/share/python3/runtime.d/hosttune.rtupdate")
    write(root / "usr/share/lintian/overrides/hosttune", (DEB / "lintian-overrides").read_bytes())
    date = formatdate(int(os.environ["SOURCE_DATE_EPOCH"])).replace("-0000", "+0000")
    changelog = (
        f"hosttune ({version}) unstable; urgency=medium\n\n  * Package of hosttune {version}.\n\n"
        f" -- {MAINTAINER}  {date}\n"
    )
    write(root / DOCS / "changelog.gz", gzip.compress(changelog.encode(), mtime=0))


def _add_control_files(root: Path, version: str, architecture: str) -> None:
    files = sorted(filter(Path.is_file, root.rglob("*")))
    sums = (f"{hashlib.md5(f.read_bytes()).hexdigest()}  {f.relative_to(root)}\n" for f in files)
    write(root / "DEBIAN/md5sums", "".join(sums).encode())
    control = filled(
        DEB / "control",
        version=version,
        architecture=architecture,
        maintainer=MAINTAINER,
        kibibytes=sum(file.stat().st_size // 1024 + 1 for file in files),
        glibc=GLIBC,
        oldest_python=PYTHONS[0],
        next_python=f"3.{int(PYTHONS[-1].removeprefix('3.')) + 1}",
        summary=SUMMARY,
        description="\n".join(f" {line or '.'}" for line in DESCRIPTION.splitlines()),
    )
    write(root / "DEBIAN/control", control)
    for name in SCRIPTS:
        _add_script(root / "DEBIAN" / name)


def _add_script(path: Path) -> None:
    write(path, filled(DEB / path.name, lifecycle=lifecycle(DEB)), 0o755)


if __name__ == "__main__":
    print(build(*map(Path, sys.argv[1:])))
