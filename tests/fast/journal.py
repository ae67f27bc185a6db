"""A stand-in for journald and journalctl, and a recorded machine that has them."""

import json
import socket
import sys
import threading
import time
from pathlib import Path

from hosttune.engine.journal_fields import to_fields
from hosttune.machine.live.configs import LiveConfigs
from hosttune.machine.live.journal import LiveJournal
from hosttune.machine.live.journalctl import ON_DISK, Journalctl

# It knows only times of the form @SECONDS. An entry that is null makes it fail.
READER = """#!{python} -IS
import json, sys
options = dict(word.partition("=")[::2] for word in sys.argv[1:])
since, until = options.get("--since", "@0"), options.get("--until", "@inf")
if since[:1] + until[:1] != "@@":
    sys.exit("Failed to parse timestamp")
since, until = float(since[1:]) * 1e6, float(until[1:]) * 1e6
if since > until and "--version" not in options:
    sys.exit("--since= must be before --until=.")
if "--version" in options or "--lines" in options:
    sys.exit()
groups = [{{}}]
for name, _, value in (match.partition("=") for match in sys.argv[sys.argv.index("--") + 1 :]):
    groups.append({{}}) if name == "+" else groups[-1].setdefault(name, []).append(value)
for entry in map(json.loads, open(options["--root"] + "/entries")):
    if entry is None:
        sys.exit("Bad message")
    is_recent = since <= int(entry["__REALTIME_TIMESTAMP"]) <= until
    if is_recent and any(all(entry.get(name) in g[name] for name in g) for g in groups):
        shown = ["__REALTIME_TIMESTAMP", "__MONOTONIC_TIMESTAMP", "_BOOT_ID"]
        shown += options["--output-fields"].split(",")
        plain = lambda text: text if text.isprintable() else list(text.encode())
        print(json.dumps({{name: plain(entry[name]) for name in shown if name in entry}}))
"""


class Journal:
    def __init__(self, folder):
        self.root, self.path = Path(folder), f"{folder}/socket"
        self.entries, self.uid, self.reader = [], 0, None
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(self.path)
        self.file = self.root / ON_DISK.lstrip("/") / "0123/system.journal"
        for path, text in {
            self.file: "",
            self.root / "etc/machine-id": "0123\n",
            self.root / "reader": READER.format(python=sys.executable),
        }.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        (self.root / "reader").chmod(0o755)

    def machine(self, box):
        machine = box.machine()
        machine.journal, machine.configs = LiveJournal(machine.files, self.path), self.configs()
        return machine

    def configs(self):
        return LiveConfigs(str(self.root))

    def journalctl(self):
        (self.root / "entries").write_text("".join(f"{json.dumps(e)}\n" for e in self.entries))
        return Journalctl(str(self.root), str(self.root / "reader"))

    def add(self, seconds, event):
        stamp = {"__REALTIME_TIMESTAMP": f"{seconds * 1e6:.0f}"}
        self.entries.append(to_fields(event) | {"_UID": "0", "_TRANSPORT": "journal"} | stamp)

    def start(self, seconds, boot_id, uptime=4, transport="driver"):
        """What journald logs as it starts."""
        self.entries.append(
            {
                "MESSAGE_ID": "f77379a8490b408bbe5f6940505a777b",
                "_TRANSPORT": transport,
                "_BOOT_ID": boot_id,
                "__REALTIME_TIMESTAMP": f"{seconds * 1e6:.0f}",
                "__MONOTONIC_TIMESTAMP": f"{uptime * 1e6:.0f}",
            }
        )

    def __enter__(self):
        """Takes entries for as long as the block lasts. Outside one, it is stuck."""
        self.reader = threading.Thread(target=self._read)
        self.reader.start()

    def __exit__(self, *_):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(b"", self.path)
        self.reader.join()

    def _read(self):
        while data := self.socket.recv(1 << 18):
            trusted = {"_UID": str(self.uid), "_TRANSPORT": "journal"}
            stamp = {"__REALTIME_TIMESTAMP": str(time.time_ns() // 1000)}
            self.entries.append(dict(_fields(data)) | trusted | stamp)


def _fields(data):
    while data:
        name, _, data = data.partition(b"\n")
        end = 8 + int.from_bytes(data[:8], "little")
        assert data[end : end + 1] == b"\n"
        yield name.decode(), data[8:end].decode()
        data = data[end + 1 :]
