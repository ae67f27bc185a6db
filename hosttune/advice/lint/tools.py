"""The command lines of the programs that pin, cap and limit."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile

from hosttune.advice.lint import notations, settings
from hosttune.advice.lint.scan import Use
from hosttune.advice.lint.settings import Setting
from hosttune.advice.lint.tables import BY_PROGRAM, CommandSyntax
from hosttune.advice.lint.text import Text
from hosttune.advice.lint.variables import Scope

Words = Sequence[Text]

_PROGRAM_VARIABLE = re.compile(r"\$[({]?(\w+?)(?:_BIN|_CMD|_PATH)?(?::?-(.*))?[)}]?")
_LLAMA = re.compile(r"(?:^|[/${(])llama(?:[-_]?(?:cli|server|bench|run|bin|file)|\.cpp[:@])", re.I)
# These programs' names are also hexadecimal numbers, but `require taskset bc` holds no mask.
_NOT_MASKS = {"bc", "cc", "dc", "dd", "df", "ed"}
_MOST_OPERAND_WORDS = 12


def program_name(word: str) -> str:
    """`/usr/bin/nvidia-smi` and `$(NVIDIA_SMI)` are both nvidia-smi."""
    if word.startswith("$") and len(word) < 100 and (match := _PROGRAM_VARIABLE.fullmatch(word)):
        word = match[2].rstrip(")}") if match[2] else match[1].lower().replace("_", "-")
    return word.rpartition("/")[2]


def uses_in(words: Words, scope: Scope, *, llama_nearby: bool) -> Iterator[Use]:
    """Tools are looked for at every word, since any program or function may start another."""
    names = [program_name(word.chars) for word in words]
    starts = [index for index, name in enumerate(names) if name in TOOLS]
    for start, end in zip(starts, [*starts[1:], len(words)], strict=False):
        arguments = list(words[start + 1 : end])
        if start == starts[0] and _appends_operand(names[:start]):
            arguments.append(Text.at("$1"))
        yield from TOOLS[names[start]](arguments, scope)
    yield from _options(words, settings.OPTIONS, scope)
    # A container's `command` may hold only options, because its image names the program.
    if (llama_nearby and names[0].startswith("-")) or any(name.endswith(".gguf") for name in names):
        llama = 0
    else:
        llama = next((at for at, word in enumerate(words) if _LLAMA.search(word.chars)), len(words))
    yield from _options(words[llama:], settings.LLAMA_SHORT_OPTIONS, scope)


def _appends_operand(before: Sequence[str]) -> bool:
    return "xargs" in before and not any(word.startswith(("-I", "-i")) for word in before)


def _options(words: Words, known: Mapping[str, Setting], scope: Scope) -> Iterator[Use]:
    for index, word in enumerate(words):
        if not word.chars.startswith("-"):
            continue
        name, equals, _ = word.chars.partition("=")
        if name not in known:
            continue
        if equals:
            yield Use(known[name], word.cut(len(name) + 1), scope)
        elif index + 1 < len(words):
            values = [words[index + 1]]
            if known[name] is settings.VLLM_CPUS:  # vLLM takes one list for each GPU.
                later = (words[at] for at in range(index + 2, len(words)))
                values += takewhile(lambda value: value.chars[:1].isdigit(), later)
            yield Use(known[name], Text.join(values, " "), scope)


def _getopt(words: Words, short: str, long: Mapping[str, str]) -> tuple[dict[str, Text], Words]:
    """The options that take a value, by letter, and the words from the first operand on."""
    values: dict[str, Text] = {}
    index = 0
    while index < len(words) and words[index].chars.startswith("-"):
        word = words[index]
        index += 1
        if word.chars == "--":
            break
        if word.chars.startswith("--"):
            name, equals, _ = word.chars[2:].partition("=")
            # getopt_long takes any prefix that is not ambiguous.
            letters = {letter for full, letter in long.items() if full.startswith(name)}
            letter = letters.pop() if len(letters) == 1 else ""
            attached = word.cut(len(name) + 3) if equals else None
        else:
            at = next((at for at, char in enumerate(word.chars) if char in short), 0)
            letter = word.chars[at] if at else ""
            attached = word.cut(at + 1) if at + 1 < len(word.chars) else None
        if letter and attached:
            values[letter] = attached
        elif letter and index < len(words):
            values[letter] = words[index]
            index += 1
    return values, words[index:]


def _taskset(words: Words, scope: Scope) -> Iterator[Use]:
    _, operands = _getopt(words, "", {})
    flags = ""
    for word in words[: len(words) - len(operands)]:
        # taskset refuses a list that is joined to its option, but the list is hard-coded anyway.
        if joined := re.match(r"--cpu-list=|-[ap]*c(?=\d)", word.chars):
            yield Use(settings.TASKSET_LIST, word.cut(joined.end()), scope)
            return
        flags += word.chars[2:3] if word.chars.startswith("--") else word.chars
    # With -p, a lone operand is a process to ask about.
    if len(operands) <= ("p" in flags) or "h" in flags:
        return
    if "c" in flags:
        yield Use(settings.TASKSET_LIST, operands[0], scope)
    elif operands[0].chars not in _NOT_MASKS:
        yield Use(settings.TASKSET_MASK, operands[0], scope)


_NUMACTL_OPTIONS = {
    "physcpubind": "C",
    "cpunodebind": "N",
    "cpubind": "N",
    "membind": "m",
    "interleave": "i",
    "weighted-interleave": "w",
    "preferred": "p",
    "preferred-many": "p",
}


def _numactl(words: Words, scope: Scope) -> Iterator[Use]:
    values, operands = _getopt(words, "CNcmiwpP", _NUMACTL_OPTIONS)
    while "C" not in values and operands and operands[0].chars.startswith("$"):
        # A variable here usually holds more options.
        values, operands = _getopt(operands[1:16], "CNcmiwpP", _NUMACTL_OPTIONS)
    if "C" in values:
        yield Use(settings.NUMACTL, values["C"], scope)


_FREQUENCY_OPTIONS = {"cpu": "c", "min": "d", "max": "u", "governor": "g", "freq": "f"}


def _cpupower(words: Words, scope: Scope) -> Iterator[Use]:
    before, operands = _getopt(words, "c", {"cpu": "c"})
    if operands and operands[0].chars == "frequency-set":
        after, _ = _getopt(operands[1:], "cdugf", _FREQUENCY_OPTIONS)
        yield from _frequency_set("cpupower frequency-set", before | after, scope)


def _cpufreq_set(words: Words, scope: Scope) -> Iterator[Use]:
    return _frequency_set("cpufreq-set", _getopt(words, "cdugf", _FREQUENCY_OPTIONS)[0], scope)


def _frequency_set(name: str, values: Mapping[str, Text], scope: Scope) -> Iterator[Use]:
    cpus = None
    if "c" in values:
        cpus = Use(Setting(name, notations.LIST, settings.CAP_OR_GOVERNOR), values["c"], scope)
    if "d" in values:
        yield Use(Setting(name, notations.FLOOR, settings.FLOOR), values["d"], scope)
    if cap := values.get("u") or values.get("f"):
        yield Use(Setting(name, notations.FREQUENCY, settings.CAP), cap, scope, cpus)
    elif cpus:
        yield cpus


def _by_rows(rows: Sequence[CommandSyntax], words: Words, scope: Scope) -> Iterator[Use]:
    for row in rows:
        for value in _row_values(row, words):
            parts = re.finditer(row.part, value.chars)
            for part in (value.group(match, 1) for match in parts) if row.part else [value]:
                yield Use(row.setting, part, scope)


def _row_values(row: CommandSyntax, words: Words) -> Iterator[Text]:
    verbs, options, until = row.verbs.split(), row.options.split(), row.until.split()
    after_verb = not verbs
    for index, word in enumerate(words):
        if word.chars in until:
            return
        if word.chars in verbs:
            after_verb = True
            if row.operands:
                following = words[index + 1 : index + _MOST_OPERAND_WORDS]
                yield from _last_operand(row.operands.split(), following)
        elif after_verb and (option := _option_at(words, index, options)):
            yield option[1]


def _option_at(words: Words, index: int, names: Sequence[str]) -> tuple[str, Text] | None:
    """The name and the value of `-c 1`, `-c1` or `--cpu=1`."""
    word = words[index]
    name, equals, _ = word.chars.partition("=")
    if name in names and equals:
        return name, word.cut(len(name) + 1)
    if name in names:
        return (name, words[index + 1]) if index + 1 < len(words) else None
    return (name[:2], word.cut(2)) if name[:2] in names else None


def _last_operand(names: Sequence[str], words: Words) -> Iterator[Text]:
    """Operands that are not given by name fill the remaining places in order, as in virsh."""
    given: dict[str, Text] = {}
    unnamed = []
    for index, word in enumerate(words):
        if option := _option_at(words, index, names):
            given[option[0]] = option[1]
        elif not word.chars.startswith("-") and not (index and words[index - 1].chars in names):
            unnamed.append(word)
    given |= zip([name for name in names if name not in given], unnamed, strict=False)
    if names[-1] in given:
        yield given[names[-1]]


TOOLS: dict[str, Callable[[Words, Scope], Iterator[Use]]] = {
    "taskset": _taskset,
    "numactl": _numactl,
    "cpupower": _cpupower,
    "cpufreq-set": _cpufreq_set,
    **{program: partial(_by_rows, rows) for program, rows in BY_PROGRAM.items()},
}
