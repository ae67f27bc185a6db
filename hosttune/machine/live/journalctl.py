"""Reading the system's journal, through journalctl."""

import json
import os
import select
import subprocess
import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress

from hosttune.errors import Incomplete, NeedsRoot, NoAnswer, Refused, quoted
from hosttune.machine.live.files import LiveFiles
from hosttune.machine.ports import read_text

SILENCE_SECONDS = 60
IN_MEMORY, ON_DISK = "/run/log/journal", "/var/log/journal"


class Journalctl:
    def __init__(self, root: str = "", program: str = "journalctl") -> None:
        self.root, self.program = root, program

    def is_volatile(self) -> bool:
        """Raises Incomplete where there is no journal that this user can read."""
        machine_id = read_text(LiveFiles(self.root), "/etc/machine-id")
        # journald deletes its file in memory when it moves to the disk, and never the other way.
        for folder in (IN_MEMORY, ON_DISK):
            try:
                with open(f"{self.root}{folder}/{machine_id}/system.journal", "rb"):
                    return folder == IN_MEMORY
            except PermissionError:
                fix = "run this with sudo, or join the group systemd-journal"
                raise NeedsRoot("the journal is closed to this user", fix) from None
            except OSError:
                continue
        fix = "it needs systemd-journald, with a Storage= other than none"
        raise Incomplete("this host keeps no journal, and so no history", fix)

    def require_times(self, since: str | None, until: str | None) -> None:
        for option, text in {"--since": since, "--until": until}.items():
            # journalctl reads its options in order, so this judges the time and does nothing else.
            if text is not None and self._complaint(f"{option}={text}", "--version") is not None:
                fix = "write it as for journalctl: yesterday, -2h, 22:00 or '2027-01-04 22:00'"
                raise Refused(f"{option}: {quoted(text)} is not a time", fix)
        if since is not None and until is not None:
            words = [*self._scope(since, until), "--lines=0"]
            if "must be before" in (self._complaint(*words) or ""):
                what = f"--until {quoted(until)} is before --since {quoted(since)}"
                raise Refused(
                    what,
                    "swap them, or add the date, since a time alone is today's",
                )

    def _complaint(self, *words: str) -> str | None:
        with suppress(OSError, subprocess.TimeoutExpired):  # `entries` reports these
            ended = subprocess.run(
                [self.program, *words], capture_output=True, timeout=SILENCE_SECONDS
            )
            if ended.returncode:
                return ended.stderr.decode(errors="replace")
        return None

    def _scope(self, since: str | None, until: str | None) -> list[str]:
        options = {"--root": self.root or None, "--since": since, "--until": until}
        return [f"{option}={text}" for option, text in options.items() if text is not None]

    def entries(
        self, matches: Sequence[str], fields: Iterable[str], since: str | None, until: str | None
    ) -> Generator[dict[str, str], None, None]:
        """The oldest first. Matches on one field are alternatives, as are groups with + between."""
        words = [self.program, "--system", "--quiet", "--no-pager", "--all", "--output=json"]
        words += [f"--output-fields={','.join(fields)}", *self._scope(since, until)]
        for line in _lines_of([*words, "--", *matches]):
            try:
                entry = json.loads(line)
            except ValueError:
                raise Incomplete("journalctl printed an entry that is not JSON") from None
            yield {name: _text(value) for name, value in entry.items()}


def _text(value: object) -> str:
    """journalctl gives a value that it cannot print as an array of its bytes."""
    if isinstance(value, list) and all(type(item) is int for item in value):
        return bytes(value).decode(errors="replace")
    return value if isinstance(value, str) else ""


def _lines_of(words: Sequence[str]) -> Iterator[bytes]:
    # $SYSTEMD_COLORS would colour the JSON, even in a pipe.
    environment = os.environ | {"SYSTEMD_COLORS": "0"}
    with tempfile.TemporaryFile() as errors:
        try:
            child = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=errors, env=environment)
        except OSError as error:
            raise Incomplete(f"journalctl cannot be run: {error.strerror}") from None
        with child:
            assert child.stdout
            try:
                yield from _lines_in_time(child.stdout.fileno())
            except BaseException:
                child.kill()
                raise
        if child.returncode:
            errors.seek(0)
            said = " ".join(errors.read(1000).decode(errors="replace").split())
            raise Incomplete(f"journalctl failed: {said or f'exit {child.returncode}'}")


def _lines_in_time(pipe: int) -> Iterator[bytes]:
    """The deadline is on silence: a long history, or a slow pager, may take any time."""
    unfinished = b""
    while select.select([pipe], [], [], SILENCE_SECONDS)[0]:
        if not (data := os.read(pipe, 1 << 16)):
            return
        *lines, unfinished = (unfinished + data).split(b"\n")
        yield from lines
    raise NoAnswer(f"journalctl gave no answer for {SILENCE_SECONDS} s", "narrow it with --since")
