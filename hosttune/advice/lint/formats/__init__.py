"""A reader for each kind of file."""

from collections.abc import Callable

from hosttune.advice.lint.formats import configs, dockerfile, keys, make, script, yaml
from hosttune.advice.lint.kinds import Kind
from hosttune.advice.lint.scan import Document, Scan
from hosttune.advice.lint.text import Text
from hosttune.advice.lint.variables import Scope

READERS: dict[Kind, Callable[[Text, Scope, Scan], None]] = {
    Kind.SHELL: script.read,
    Kind.STRING: script.read_string,
    Kind.MAKE: make.read,
    Kind.DOCKERFILE: dockerfile.read,
    Kind.ENV: configs.read_env,
    Kind.YAML: yaml.read,
    Kind.TOML: keys.read_toml,
    Kind.UNIT: configs.read_unit,
    Kind.LIBVIRT: configs.read_libvirt,
    Kind.GUEST: configs.read_guest,
    Kind.UDEV: configs.read_udev,
    Kind.TUNED: configs.read_tuned,
    Kind.SYSFS: configs.read_sysfs,
}


def scan_file(path: str, kind: Kind, content: str, *, notes_calls: bool = False) -> Scan:
    scan = Scan(Scope(path), mentions_llama="llama" in content, calls=[] if notes_calls else None)
    scan.queued.append(Document(kind, Text.at(content), scan.root))
    while scan.queued:
        document = scan.queued.popleft()
        if document.kind in READERS:
            READERS[document.kind](document.text, document.scope, scan)
    return scan
