"""What a file is, by its ending and its content."""

import re
from enum import Enum, auto
from os.path import basename, dirname

from hosttune.advice.lint.tables import BY_PROGRAM


class Kind(Enum):
    SHELL = auto()
    STRING = auto()  # a string that may be a command, some options, or prose
    MAKE = auto()
    DOCKERFILE = auto()
    ENV = auto()
    YAML = auto()
    TOML = auto()
    UNIT = auto()
    LIBVIRT = auto()
    GUEST = auto()  # an LXC config, or a Proxmox guest's
    UDEV = auto()
    TUNED = auto()
    SYSFS = auto()  # a list of files to write at boot: tmpfiles.d, or sysfs.conf
    OTHER = auto()  # prose, data, or a program in another language


SNIFFED_CHARS = 8000

_ENDINGS = {
    ending: kind
    for kind, endings in {
        Kind.SHELL: "sh bash zsh ksh dash bats bashrc zshrc profile envrc cron slurm sbatch",
        Kind.MAKE: "mk mak make makefile gnumakefile",
        Kind.DOCKERFILE: "dockerfile containerfile",
        Kind.ENV: "env",
        Kind.YAML: "yml yaml",
        Kind.TOML: "toml",
        Kind.UNIT: "service slice scope socket mount swap container pod",
        Kind.OTHER: "md markdown mdx rst adoc org tex txt log out diff patch html xml svg csv tsv "
        "json jsonl ipynb lock py pyi rb pl php lua js mjs jsx ts tsx c h cc cpp hpp cu go rs java "
        "kt cs swift",
    }.items()
    for ending in endings.split()
}
_TEMPLATE_ENDINGS = {"j2", "jinja", "jinja2", "in", "tmpl", "tpl", "template", "example", "sample"}
_PROSE_NAMES = {"readme", "changelog", "changes", "news", "notes", "todo", "license", "history"}

KUBELET_CONFIG = r"^(?:kind: *KubeletConfiguration|reservedSystemCPUs:)"

_COMMENT_LINE = re.compile(r"^[ \t]*(?:[#;].*)?\n", re.MULTILINE)
_LIBVIRT_ELEMENT = r"<(?:domain|cputune|vcpu|vcpupin|emulatorpin|iothreadpin)[\s>]"
_TUNED_PLUGINS = "cpu|scheduler|sysfs|bootloader|irqbalance|systemd|variables"
_SIGNS = [
    (kind, re.compile(pattern, re.MULTILINE))
    for kind, pattern in [
        (Kind.LIBVIRT, rf"\A\s*(?=<|\{{[%#])(?s:.*?){_LIBVIRT_ELEMENT}"),
        (Kind.UDEV, r'\A(?:[A-Z]+\+?=".*\n)*[ \t]*[A-Z]+(?: *[=!]|\{[^{}]*\} *[=!+:]?)= *"'),
        (Kind.TUNED, rf"\A[ \t]*\[main\](?s:.*?)^[ \t]*\[(?:{_TUNED_PLUGINS})\]"),
        (Kind.TUNED, r"\A[ \t]*(?:\[\w+\](?s:.*?)^[ \t]*)?(?:isolated_cores|max_perf_pct) *="),
        (Kind.DOCKERFILE, r"\A(?:ARG .*\n)*(?i:FROM) +(?:--\S+ +)?\S+(?: +(?i:AS) +\S+)? *$"),
        (Kind.UNIT, r"^[ \t]*\[(?:Unit|Service|Slice|Scope|Socket|Manager|Container)\]"),
        (Kind.UNIT, r"\A[ \t]*(?:CPUAffinity|AllowedCPUs|Exec[A-Z]\w+|Environment) *="),
        (Kind.TOML, r"^[ \t]*\[+runners[.\]]"),
        (Kind.YAML, r"\A---|^(?:services|jobs|runner|container|stages):[ \t]*\n |^- hosts:"),
        (Kind.YAML, rf"{KUBELET_CONFIG}|^kubelet-arg:|^apply_settings_timer:"),
        (Kind.MAKE, r"^\.PHONY *:|^[\w.%$(][^\s:]*(?: [^\s:]+)* ?:.*\n\t"),
        (Kind.ENV, r"\A(?:(?:export +)?\w+=.*(?<!\\)\n)+\Z"),
        (
            Kind.SHELL,
            r"^(?:(?:[\d*][\d*/,-]*[ \t]+){5}|@reboot |set -[euxo]|export \w+=|fi$|done$)",
        ),
        (Kind.SHELL, r"^(?:sudo |exec )?(?:taskset|numactl|docker|podman|nvidia-smi|cpupower) "),
        (Kind.SHELL, rf"^(?:sudo |exec )?(?:{'|'.join(map(re.escape, sorted(BY_PROGRAM)))}) "),
        (Kind.SHELL, r"^--reserved-cpus[= ]|^(?:sudo |exec )?(?:kubelet|k[03]s) "),
        (Kind.GUEST, r"^[ \t]*lxc\.[\w.]+[ \t]*[=:]|^(?:ostype|smbios1|vmgenid): "),
        (Kind.SYSFS, r"^[ \t]*(?:w[+!-]*[ \t]+/(?:sys|proc)/|(?:devices|class)/\S+[ \t]*=)"),
    ]
]
# A name like these tells the kind only if the content does not, as other programs use them too.
_WEAK_NAMES = [
    (Kind.UDEV, re.compile(r"\.rules$")),
    (Kind.GUEST, re.compile(r"(?:^|/)\d+\.conf$|(?:^|/)(?:lxc|qemu-server)/[^/]+\.conf$")),
    (Kind.TUNED, re.compile(r"(?:^|/)tuned/.+\.conf$")),
]
# These are only data, and are read without a clue. A string may hold one, too.
CONFIGS = {Kind.LIBVIRT, Kind.GUEST, Kind.UDEV, Kind.TUNED, Kind.SYSFS}


def kind_of(path: str, content: str) -> Kind | None:
    """The file's kind, or None if neither its name nor its content tells."""
    head = content[:SNIFFED_CHARS]
    stem, *endings = basename(path).lower().split(".")
    while endings and endings[-1] in _TEMPLATE_ENDINGS:
        endings.pop()
    by_ending = _ENDINGS.get(endings[-1]) if endings else None
    if by_ending not in (None, Kind.OTHER):
        return by_ending
    if head.startswith("#!"):
        return _by_interpreter(head.partition("\n")[0])
    if endings[-1:] == ["xml"] and re.search(_LIBVIRT_ELEMENT, head):
        return Kind.LIBVIRT
    if endings[-1:] == ["conf"] and stem == "tuned":
        return Kind.TUNED
    if by_ending or stem in _PROSE_NAMES:
        return Kind.OTHER
    # The kind may stand anywhere in the name, as in Dockerfile.ci or .env.production.
    for part in (stem, *endings):
        if _ENDINGS.get(part) in (Kind.DOCKERFILE, Kind.MAKE) or (part == "env" and not stem):
            return _ENDINGS[part]
    code = _COMMENT_LINE.sub("", head + "\n")
    if by_content := next((kind for kind, sign in _SIGNS if sign.search(code)), None):
        return by_content
    name = f"{dirname(path)}/{'.'.join([stem, *endings])}"
    return next((kind for kind, pattern in _WEAK_NAMES if pattern.search(name)), None)


def _by_interpreter(line: str) -> Kind:
    if re.search(r"\b(?:(?:a|ba|da|k|mk|z)?sh|bats|openrc-run)\b", line):
        return Kind.SHELL
    if re.search(r"\bg?make\b", line):
        return Kind.MAKE
    return Kind.YAML if "ansible-playbook" in line else Kind.OTHER
