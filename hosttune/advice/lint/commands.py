"""What one command does: run something, write a file, or only talk about it."""

import re
from collections.abc import Sequence

from hosttune.advice.lint import settings
from hosttune.advice.lint.calls import SHELL, SOURCING, calls_in
from hosttune.advice.lint.kinds import CONFIGS, KUBELET_CONFIG, Kind, kind_of
from hosttune.advice.lint.scan import Scan, Use, Write
from hosttune.advice.lint.shell import Command, split_commands
from hosttune.advice.lint.tables import may_name_setting
from hosttune.advice.lint.text import BRACKETS, Text
from hosttune.advice.lint.tools import TOOLS, Words, program_name, uses_in
from hosttune.advice.lint.variables import Assignment, Scope

ASSIGNMENT = re.compile(rf"(?P<name>[A-Za-z_]\w*)(?P<subscript>{BRACKETS})?(?P<appends>\+?)=")

_WRAPPERS = re.compile(
    "sudo|doas|env|exec|command|builtin|time|timeout|nice|ionice|nohup|setsid|stdbuf|xargs|chrt"
    "|shell|CMD"
)
# These programs only show, search for or install their arguments, and never run them.
_TEXT_PROGRAMS = re.compile(
    r"echo|printf|[efz]?grep|rg|ag|p(?:grep|kill)|[gm]?awk|sed|jq|yq|cat|tee|git|gh|man|help|which"
    r"|type|hash|test|\[\[?|:|logger|info|warning|error|apt(?:-get)?|dnf|yum|apk|pacman|zypper"
    r"|findstring|filter(?:-out)?|(?:pat)?subst|ifn?eq|tar|ls|rm|unset|die|warn|log"
    r"|log_(?:debug|info|warn(?:ing)?|error)"
)
_LOGGING_FUNCTIONS = re.compile(
    r"(?:^|[-_.:])(?:log|info|warn(?:ing)?|err(?:or)?|die|fail|fatal|abort|debug|say|msg|note|echo"
    r"|print|usage|notify|assert|refute|expect|curl)(?:$|[-_.:])",
    re.IGNORECASE,
)
_SHELLS = re.compile(f"{SHELL.pattern}|ssh|su|eval|at")
# A string of unknown purpose counts as a command only if it starts like this.
_RUNNABLE = re.compile(
    r"--?\w|[$/]|\.\.?/|\{\{|[\w.-]+=|\S+/bin/|llama[-_]|(?:docker|podman|nerdctl|buildah|systemctl"
    r"|kubelet|minikube|systemd-run|cgset|gitlab-runner|vllm|python[\d.]*|(?:ba)?sh|ssh"
    r"|echo|printf|tee|hosttune)$"
)
_COMMAND_OPTION = re.compile(r"-[a-z]*c|--command|CMD-SHELL")
_PROSE_OPTION = re.compile(r"--?(?:m|message|description|title|body|text|comment|label|prompt)\b")
_COMPOUND_WORD = re.compile(r'[\s="]|^\$\{')
_API_FIELD = re.compile(r'"CpusetCpus"\s*:\s*"([^"]*)"')
_NAMED_VALUE = re.compile(r"(--[\w-]+=|-[perE])?([A-Za-z_][\w.]*)=")
# k3s, k0s and minikube hand an argument on to their kubelet.
_KUBELET_ARGUMENT = re.compile(r"(?:--[\w-]+=(?:--)?)?(?:kubelet\.)?reserved-cpus=(\S+)")
_DRIVER_OPTION = re.compile(r"""(?:^|[,="])(--)?cpuset-cpus=""")
_NEXT_DRIVER_OPTION = re.compile(r""""|,"?[a-z]|\Z""")
_OPTION_VARIABLE = re.compile(r"\$\{\w+:?[-=+](.*)\}", re.DOTALL)
_SED_SUBSTITUTION = re.compile(r"s([/|#@])(?:(?!\1).){0,200}\1((?:(?!\1).){0,200})\1")
_LOGS_AND_DEVICES = re.compile(r"^/dev/|summary|(?<![a-z])log(?:_?file)?(?![a-z])", re.IGNORECASE)


def without_wrappers(words: Words) -> Words:
    """The words from the real program on, without wrappers such as `sudo -u ci` or `timeout 10`."""
    wrapped = False
    for index, word in enumerate(words):
        if _WRAPPERS.fullmatch(program_name(word.chars)):
            wrapped = True
        elif not (
            ASSIGNMENT.match(word.chars)
            or (wrapped and re.match(r"[-\d]", word.chars))
            or (wrapped and words[index - 1].chars in ("-u", "-g", "--user"))
        ):
            return words[index:]
    return []


def read_command(command: Command, scope: Scope, scan: Scan, *, maybe_prose: bool = False) -> None:
    words: Words = command.words
    unwrapped = without_wrappers(words)
    program = program_name(unwrapped[0].chars) if unwrapped else ""
    if (
        maybe_prose
        and unwrapped
        and program not in TOOLS
        and not _RUNNABLE.match(unwrapped[0].chars)
        and not any(word.chars.startswith("--kubelet-") for word in unwrapped)
    ):
        return
    _read_streams(command, program, unwrapped, scope, scan)
    if scan.calls is not None and unwrapped:
        scan.calls += calls_in(words[: len(words) - len(unwrapped)], unwrapped, scope)
    if program in SOURCING and len(unwrapped) > 1:
        scan.included.add(unwrapped[1].chars)
    elif program == "sed":
        _read_sed(unwrapped, scope, scan)
    elif program == "virsh":
        _read_virsh_scripts(command, unwrapped, scope, scan)
    if _takes_only_text(program, unwrapped):
        return
    words = _before_inner_text_program(words)
    scan.uses += uses_in(words, scope, llama_nearby=scan.mentions_llama)
    previous = ""
    for word in words:
        if previous == "--env-file":
            scan.included.add(word.chars)
        elif _COMPOUND_WORD.search(word.chars) and not _PROSE_OPTION.match(previous):
            _read_argument(word, previous, program, scope, scan)
        previous = word.chars


def _takes_only_text(program: str, words: Words) -> bool:
    if program == "git" and any(word.chars in ("bisect", "foreach") for word in words):
        return False
    return bool(_TEXT_PROGRAMS.fullmatch(program) or (words and words[-1].chars == "]]"))


def _before_inner_text_program(words: Words) -> Words:
    """Drops an inner echo or grep and its arguments, as in `docker exec web grep taskset`.

    After an option, as in `--name echo`, such a word is only a value.
    """
    for index in range(1, len(words)):
        if words[index].chars in ("echo", "printf", "grep", "egrep", "rg"):
            previous = words[index - 1].chars
            if previous in ("-exec", "--") or not previous.startswith("-"):
                return words[:index]
    return words


def _read_argument(word: Text, previous: str, program: str, scope: Scope, scan: Scan) -> None:
    """One word may hold a script, a NAME=VALUE, a request to Docker, or more options."""
    chars = word.chars
    has_words = " " in chars or "\n" in chars
    if _PROSE_OPTION.match(chars) or (program.startswith("python") and previous == "-c"):
        return
    if has_words and (_COMMAND_OPTION.fullmatch(previous) or program in ("ssh", "eval", "watch")):
        scan.embed(Kind.SHELL, word, scope)
    elif request := _API_FIELD.search(chars):
        scan.uses.append(Use(settings.KEYS["CpusetCpus"], word.group(request, 1), scope))
    elif argument := _KUBELET_ARGUMENT.fullmatch(chars):
        scan.uses.append(Use(settings.KUBELET_ARGUMENT, word.group(argument, 1), scope))
    elif re.search(KUBELET_CONFIG, chars, re.MULTILINE):
        scan.embed(Kind.YAML, word, scope)
    elif _read_named_value(word, previous, scope, scan):
        return
    elif variable := _OPTION_VARIABLE.fullmatch(chars):
        scan.embed(Kind.STRING, word.group(variable, 1), scope)
    elif has_words and not _LOGGING_FUNCTIONS.search(program[:100]):
        scan.embed(Kind.STRING, word, scope)


def _read_named_value(word: Text, previous: str, scope: Scope, scan: Scan) -> bool:
    """Reads NAME=VALUE inside one word, and returns whether the word is dealt with.

    Examples are `-p AllowedCPUs=0-3`, `--env=OMP_PLACES={0}` and `--driver-opt cpuset-cpus=0-3`.
    """
    option = _DRIVER_OPTION.search(word.chars)
    if option and " " not in word.chars[: option.start()] and not word.chars.startswith("${"):
        value = word.cut(option.end())
        if not option[1]:
            end = _NEXT_DRIVER_OPTION.search(value.chars)
            scan.uses.append(Use(settings.BUILDX, value.cut(0, end and end.start()), scope))
            return True
        if " " not in value.chars:
            scan.uses.append(Use(settings.CPUSET_OPTION, value, scope))
            return True
    if match := _NAMED_VALUE.match(word.chars):
        value = word.cut(match.end())
        if previous in ("-e", "--env", "env") or match[1] in ("-e", "--env="):
            scope.add(match[2], Assignment(value, scope, word.end, None))
        scan.named_value(match[2], value, scope)
        return True
    # The value may be a command, as in `--wrap="taskset ..."`. The word may also be several options
    # in one string, so the caller must read it as well.
    if match := re.match(r"--[\w-]+=(?=\S*\s)", word.chars):
        scan.embed(Kind.STRING, word.cut(match.end()), scope)
    return False


def _read_sed(words: Words, scope: Scope, scan: Scan) -> None:
    """Only what `sed -i` puts into a file counts, not what it looks for."""
    if any(re.match(r"-[a-zA-Z]*i|--in-place", word.chars) for word in words):
        for word in words[1:]:
            if match := _SED_SUBSTITUTION.match(word.chars):
                scan.embed(Kind.STRING, word.group(match, 2), scope)


def _read_virsh_scripts(command: Command, words: Words, scope: Scope, scan: Scan) -> None:
    """virsh also takes several commands at once, in one argument or on its input."""
    for script in (words[-1], command.stdin or printed_by(command.piped_from)):
        for inner in split_commands(script) if script else ():
            scan.uses += TOOLS["virsh"](inner.words, scope)


def printed_by(command: Command | None) -> Text | None:
    """What a command sends to stdout, where the script itself spells that out."""
    if command is None:
        return None
    words = without_wrappers(command.words)
    program = program_name(words[0].chars) if words else ""
    arguments = words[1:]
    if program == "cat":
        return command.stdin
    if program not in ("echo", "printf") or not arguments:
        return None
    if len(arguments) > 1 and re.fullmatch(r"-[neE]+|--", arguments[0].chars):
        arguments = arguments[1:]
    text = Text.join(arguments, " ") if program == "echo" else _formatted(arguments)
    return text.replace(r"\\n", "\n")


def _formatted(arguments: Sequence[Text]) -> Text:
    pieces = arguments[0].split("%[sdub]")
    if len(pieces) == 1:
        return pieces[0]
    parts, values, slots = [], arguments[1:], len(pieces) - 1
    # printf repeats its format for extra arguments. Only a short one is repeated here, for speed.
    for index, value in enumerate(values if len(arguments[0].chars) < 80 else values[:slots]):
        parts += [pieces[index % slots], value]
        if index % slots == slots - 1:
            parts.append(pieces[-1])
    return Text.join(parts)


def _read_streams(command: Command, program: str, words: Words, scope: Scope, scan: Scan) -> None:
    if command.outputs and (printed := printed_by(command)):
        read_written(command.outputs[-1], printed, scope, scan)
    stdin = command.stdin or printed_by(command.piped_from)
    if stdin is None:
        return
    if program in ("tee", "dd"):
        targets = [word for word in words[1:] if not word.chars.startswith("-")]
        # Each target costs a reading of the whole content, and a long list is usually of one kind.
        for target in targets[:4]:
            read_written(target.cut(3) if target.chars[:3] == "of=" else target, stdin, scope, scan)
    elif program == "crontab" or any(_SHELLS.fullmatch(program_name(w.chars)) for w in words):
        scan.embed(Kind.SHELL, stdin, scope)
    elif program in ("docker", "podman", "systemctl", "kubectl", "virsh"):
        scan.embed(kind_of("", stdin.chars) or Kind.STRING, stdin, scope)
    elif program in ("lxc", "lxd", "incus"):
        scan.embed(Kind.YAML, stdin, scope)


def read_written(target: Text, content: Text, scope: Scope, scan: Scan) -> None:
    """A file that the script writes is read as the file it will be."""
    scan.writes.append(Write(target, content.strip(), scope))
    if step_file := re.search(r"(?:GITHUB|FORGEJO|GITEA)_(ENV|OUTPUT)", target.chars):
        job = scope.parent or scope
        for line in map(Text.strip, content.lines()):
            if match := re.match(r"([\w-]+)=", line.chars):
                name = match[1] if step_file[1] == "ENV" else f"outputs.{match[1]}"
                value = line.cut(match.end())
                job.add(name, Assignment(value, scope, line.end, None))
                job.facts.exported.add(name)
                scan.named_value(name, value, scope)
    elif not _LOGS_AND_DEVICES.search(target.chars) and (
        may_name_setting(content.chars) or kind_of(target.chars, "") in CONFIGS
    ):
        scan.embed(kind_of(target.chars, content.chars) or Kind.STRING, content, scope)
