"""Times `hosttune history` on real journal files: `python -m tests.bench.history`.

systemd-journal-remote makes the files and the real journalctl reads them. No journald takes part.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from hosttune.engine.journal_fields import Event, to_fields
from hosttune.ledger import Actor
from tests.bench.figures import Figures

ENTRIES, GROWTH, RUNS = 100_000, 10, 3
MACHINE_ID = "0123456789abcdef0123456789abcdef"
MAKER = "systemd-journal-remote"
# The command line on another root, which then reports its own peak memory.
SUBJECT = """
import atexit, functools, re, sys
from hosttune.cli import history, main
history.Journalctl = functools.partial(history.Journalctl, sys.argv[1])
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak(), file=sys.stderr))
main.cli(["history", *sys.argv[2:]])
"""


def fetch_maker(folder):
    """Unpacks it, since installing it could upgrade this machine's systemd."""
    folder.mkdir()
    download = ["apt-get", "-qq", "download", MAKER, "?name(^libmicrohttpd12[t64]*$)"]
    subprocess.run(download, cwd=folder, check=True)
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
    libraries = next(folder.rglob("libmicrohttpd.so.*")).parent
    return ["env", f"LD_LIBRARY_PATH={libraries}", next(folder.rglob(f"lib/systemd/{MAKER}"))]


def exported(number):
    """Each has a container of its own, as on a busy CI."""
    name = f"job-{number}"
    text = f"container {name}: cpus 0-31 -> 4-15 (lane ci, drift)"
    event = Event(text, "daemon", "f" * 64, "containers", name, "cpus", "ci", "0-31", "4-15")
    event = replace(
        event,
        cause="drift",
        runner=Actor("hosttune", 640, "hosttune-daemon.service"),
        writer=Actor("rival", 1000 + number, "rival.service"),
    )
    fields = {
        "__REALTIME_TIMESTAMP": (1_700_000_000 + number) * 10**6,
        "__MONOTONIC_TIMESTAMP": (1 + number) * 10**6,
        "_BOOT_ID": MACHINE_ID,
        "_UID": 0,
        "_TRANSPORT": "journal",
        "MESSAGE": text,
        **to_fields(event),
    }
    return "".join(f"{name}={value}\n" for name, value in fields.items()) + "\n"


def make_root(root, count, maker):
    folder = root / "var/log/journal" / MACHINE_ID
    folder.mkdir(parents=True)
    (root / "etc").mkdir()
    (root / "etc/machine-id").write_text(f"{MACHINE_ID}\n")
    export = "".join(map(exported, range(count))).encode()
    words = [*maker, f"--output={folder}/system.journal", "--split-mode=none", "-"]
    subprocess.run(words, input=export, check=True, stderr=subprocess.DEVNULL)
    return root


def run(root, count, output):
    """CPU seconds with those of journalctl, and hosttune's peak MB."""
    before = os.times()
    words = [sys.executable, "-c", SUBJECT, root, "--lane", "ci", "--format", output]
    result = subprocess.run(words, capture_output=True, check=True)
    after = os.times()
    assert result.stdout.count(b"rival.service") == count
    return sum(after[2:4]) - sum(before[2:4]), int(result.stderr) / 1000


def main():
    figures, counts = Figures(), (ENTRIES // GROWTH, ENTRIES)
    with tempfile.TemporaryDirectory() as folder:
        maker = fetch_maker(Path(folder, "maker"))
        roots = {count: make_root(Path(folder, str(count)), count, maker) for count in counts}
        for output in ("text", "json"):
            runs = [[run(roots[count], count, output) for count in counts] for _ in range(RUNS)]
            (few_seconds, few_mb), (seconds, mb) = (
                map(statistics.median, zip(*of_count, strict=True))
                for of_count in zip(*runs, strict=True)
            )
            name = f"history as {output}, {ENTRIES:,} entries against a tenth"
            # Linear growth gives 10, and the rest is room for noise.
            figures.add(f"{name}: time", seconds / few_seconds, 12, f"{seconds:.1f} s")
            figures.add(f"{name}: memory", mb / few_mb, 1.1, f"{mb:.0f} MB")
    figures.exit()


if __name__ == "__main__":
    main()
