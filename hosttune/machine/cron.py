"""What cron runs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from hosttune.machine.host import Host

SYSTEM_TABLE = "/etc/crontab"
SYSTEM_TABLES = "/etc/cron.d"
# Debian's cron uses the first folder, and cronie uses the second.
USER_TABLES = ("/var/spool/cron/crontabs", "/var/spool/cron")
SCRIPT_FOLDERS = tuple(
    f"/etc/cron.{period}" for period in ("hourly", "daily", "weekly", "monthly", "yearly")
)

_SCHEDULE = r"\s*-?(?:@\w+|[\d*~]\S*(?:\s+\S+){4})\s+"
_VARIABLE = re.compile(r"\s*(\w+)\s*=\s*(.*)")
_LEFTOVER = re.compile(r"^[.#]|[~,]$|\.(?:rpm(?:save|orig|new)|cfsaved|swp)$")


@dataclass(frozen=True)
class Job:
    line: int
    command: str
    variables: str  # the assignments above the job, one on each line


def files_in(host: Host, folder: str) -> list[str]:
    """The files that cron reads.

    Debian's cron skips any name with a dot in it, and cronie skips only the backups of editors and
    rpm.
    """
    names = host.list(folder)
    if folder not in USER_TABLES and host.read("/etc/debian_version") is not None:
        names = [name for name in names if re.fullmatch(r"[\w-]+", name, re.ASCII)]
    return [f"{folder}/{name}" for name in names if not _LEFTOVER.search(name)]


def jobs(table: str, names_user: bool) -> Iterator[Job]:
    entry = re.compile(_SCHEDULE + (r"\S+\s+" if names_user else ""))
    variables: dict[str, str] = {}
    for number, line in enumerate(table.split("\n"), 1):
        if match := _VARIABLE.fullmatch(line):
            variables[match[1]] = f"{match[1]}={match[2]}\n"
        elif match := entry.match(line):
            # cron sends the text after an unescaped % to the command's input.
            command = re.split(r"(?<!\\)%", line[match.end() :])[0].replace("\\%", "%")
            yield Job(number, command, "".join(variables.values()))
