"""build_rpm.py WHEEL FOLDER: writes FOLDER/hosttune-VERSION-1.ARCH.rpm. It needs no root."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bundle import GLIBC
from contents import (
    DESCRIPTION,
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

RPM = HERE / "rpm"
# systemd's rpm reloads after any package that lists a path under /usr/lib/systemd/system.
# /lib is a link to /usr/lib, so this is the same folder by a name that its triggers do not match.
SYSTEMD = "lib/systemd"
RED_HAT = Family(
    # RHEL 9's python3 is 3.9. RHEL 9.4, RHEL 10 and Fedora all have this one.
    python="python3.12",
    site_packages="/usr/lib64/python3.12/site-packages /usr/lib/python3.12/site-packages",
    units=f"{SYSTEMD}/system",
    zsh_completions="usr/share/zsh/site-functions",
)
PRESET = "90-hosttune.preset"


def build(wheel: Path, folder: Path) -> Path:
    with laid_out(wheel, RED_HAT) as root:
        write(root / SYSTEMD / "system-preset" / PRESET, (RPM / PRESET).read_bytes())
        return pack(root, package_version(wheel), folder)


def pack(root: Path, version: str, folder: Path) -> Path:
    top = root.with_name("rpmbuild")
    write(top / "hosttune.spec", _spec(root, version))
    places = ("--define", f"_topdir {top}", "--define", f"tree {root}")
    output("rpmbuild", "--quiet", "-bb", *places, top / "hosttune.spec")
    [package] = top.rglob("*.rpm")
    return Path(shutil.copy(package, folder))


def _spec(root: Path, version: str) -> bytes:
    return filled(
        RPM / "hosttune.spec",
        version=version,
        summary=SUMMARY[0].upper() + SUMMARY[1:],
        description=DESCRIPTION,
        maintainer=MAINTAINER,
        python=RED_HAT.python,
        glibc=GLIBC,
        lifecycle=lifecycle(RPM).replace("%", "%%"),
        files="\n".join(_listed(root)),
        day=time.strftime("%a %b %d %Y", time.gmtime(int(os.environ["SOURCE_DATE_EPOCH"]))),
    )


def _listed(root: Path) -> Iterator[str]:
    for path in sorted(root.rglob("*")):
        name = path.relative_to(root)
        if path.parent == root / RED_HAT.units:
            yield f'%verify(not mtime) "/{name}"'  # the scripts set a unit's time
        elif path.is_file():
            yield f'"/{name}"'
        elif "hosttune" in name.parts:  # the other folders are the system's
            yield f'%dir "/{name}"'


if __name__ == "__main__":
    print(build(*map(Path, sys.argv[1:])))
