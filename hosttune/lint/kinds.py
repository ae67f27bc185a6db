"""What a file is, by its ending and its content."""

import re
from enum import Enum, auto
from os.path import basename


class Kind(Enum):
    SHELL = auto()
    STRING = auto()  # a string that may be a command, some options, or prose
    MAKE = auto()
    DOCKERFILE = auto()
    ENV = auto()
    YAML = auto()
    TOML = auto()
    UNIT = auto()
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

_COMMENT_LINE = re.compile(r"^[ \t]*(?:[#;].*)?\n", re.MULTILINE)
_SIGNS = [
    (kind, re.compile(pattern, re.MULTILINE))
    for kind, pattern in [
        (Kind.DOCKERFILE, r"\A(?:ARG .*\n)*(?i:FROM) +(?:--\S+ +)?\S+(?: +(?i:AS) +\S+)? *$"),
        (Kind.UNIT, r"^[ \t]*\[(?:Unit|Service|Slice|Scope|Socket|Manager|Container)\]"),
        (Kind.UNIT, r"\A[ \t]*(?:CPUAffinity|AllowedCPUs|Exec[A-Z]\w+|Environment) *="),
        (Kind.TOML, r"^[ \t]*\[+runners[.\]]"),
        (Kind.YAML, r"\A---|^(?:services|jobs|runner|container|stages):[ \t]*\n |^- hosts:"),
        (Kind.MAKE, r"^\.PHONY *:|^[\w.%$(][^\s:]*(?: [^\s:]+)* ?:.*\n\t"),
        (Kind.ENV, r"\A(?:(?:export +)?\w+=.*(?<!\\)\n)+\Z"),
        (
            Kind.SHELL,
            r"^(?:(?:[\d*][\d*/,-]*[ \t]+){5}|@reboot |set -[euxo]|export \w+=|fi$|done$)",
        ),
        (Kind.SHELL, r"^(?:sudo |exec )?(?:taskset|numactl|docker|podman|nvidia-smi|cpupower) "),
    ]
]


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
    if by_ending or stem in _PROSE_NAMES:
        return Kind.OTHER
    # The kind may stand anywhere in the name, as in Dockerfile.ci or .env.production.
    for part in (stem, *endings):
        if _ENDINGS.get(part) in (Kind.DOCKERFILE, Kind.MAKE) or (part == "env" and not stem):
            return _ENDINGS[part]
    code = _COMMENT_LINE.sub("", head + "\n")
    return next((kind for kind, sign in _SIGNS if sign.search(code)), None)


def _by_interpreter(line: str) -> Kind:
    if re.search(r"\b(?:(?:a|ba|da|k|mk|z)?sh|bats|openrc-run)\b", line):
        return Kind.SHELL
    if re.search(r"\bg?make\b", line):
        return Kind.MAKE
    return Kind.YAML if "ansible-playbook" in line else Kind.OTHER
