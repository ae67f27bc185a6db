"""A reader for each kind of file."""

from collections.abc import Callable

from hosttune.lint.formats import (
    dockerfile,
    env,
    guests,
    make,
    script,
    sysfs,
    toml,
    tuned,
    udev,
    unit,
    yaml,
)
from hosttune.lint.kinds import Kind
from hosttune.lint.scan import Document, Scan
from hosttune.lint.text import Text
from hosttune.lint.variables import Scope

READERS: dict[Kind, Callable[[Text, Scope, Scan], None]] = {
    Kind.SHELL: script.read,
    Kind.STRING: script.read_string,
    Kind.MAKE: make.read,
    Kind.DOCKERFILE: dockerfile.read,
    Kind.ENV: env.read,
    Kind.YAML: yaml.read,
    Kind.TOML: toml.read,
    Kind.UNIT: unit.read,
    Kind.LIBVIRT: guests.read_libvirt,
    Kind.GUEST: guests.read_config,
    Kind.UDEV: udev.read,
    Kind.TUNED: tuned.read,
    Kind.SYSFS: sysfs.read,
}


def scan_file(path: str, kind: Kind, content: str, *, notes_calls: bool = False) -> Scan:
    scan = Scan(Scope(path), mentions_llama="llama" in content, calls=[] if notes_calls else None)
    scan.queued.append(Document(kind, Text.at(content), scan.root))
    while scan.queued:
        document = scan.queued.popleft()
        if document.kind in READERS:
            READERS[document.kind](document.text, document.scope, scan)
    return scan
