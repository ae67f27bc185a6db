"""Unit files that overrule a runtime pin once systemd reads them again."""

import posixpath
from collections.abc import Iterator

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, sudo
from hosttune.advice.doctor.own_commands import own_command
from hosttune.advice.doctor.pinning import PROPERTIES
from hosttune.errors import Incomplete
from hosttune.machine.unit_sources import PERSISTENT_CONTROL, RUNTIME_CONTROL, Directive


def masking_drop_in(exam: Exam) -> Answers:
    sources = exam.sources
    reported = set()
    for lane in exam.lanes:
        keys = [key for setting, key in PROPERTIES.items() if getattr(lane, setting)]
        for unit in (*lane.slices, *(exam.named_units[name].id for name in lane.units)):
            try:
                directives = sources.directives(unit)
            except Incomplete as error:
                yield error
                continue
            for key in keys:
                own = [directive for directive in directives if directive.key == key]
                for directive, effect in _overruling(own, key, sources.fragment(unit)):
                    if (directive.path, key) not in reported:
                        reported.add((directive.path, key))
                        yield _finding(exam, unit, lane.name, directive, effect)


def _overruling(
    directives: list[Directive], key: str, fragment: str | None
) -> Iterator[tuple[Directive, str]]:
    """Each line that changes hosttune's pin at a reload, last line first, with its effect in words.

    systemd adds up the lines of one key, and an empty value clears the lines before it.
    """
    name = f"50-{key}.conf"  # `systemctl set-property` writes the pin to this file.
    ours = [d for d in directives if d.path.startswith(RUNTIME_CONTROL) and _name(d) == name]
    # Before systemd 251.18, 252.12 and 253.6, that file does not start with an empty line.
    ours_clears = not ours or not ours[0].value
    last_clearing = max((n for n, d in enumerate(directives) if not d.value), default=-1)
    for number, directive in reversed([*enumerate(directives)]):
        is_later = directive.path != fragment and _name(directive) > name
        if directive in ours:
            continue
        if directive.path.startswith(PERSISTENT_CONTROL) and _name(directive) == name:
            yield directive, "takes the place of"
        elif is_later and number >= last_clearing:
            clears = last_clearing >= 0 and directives[last_clearing].path == directive.path
            yield directive, "takes the place of" if clears else "is added to"
        elif not is_later and not ours_clears and number > last_clearing:
            yield directive, "is added to"


def _name(directive: Directive) -> str:
    return posixpath.basename(directive.path)


def _finding(exam: Exam, unit: str, lane: str, directive: Directive, effect: str) -> Finding:
    path, key = directive.path, directive.key
    if path.startswith(PERSISTENT_CONTROL):
        # The file must go, because even an empty one hides hosttune's file of the same name.
        fix, command = "remove the file", sudo("rm", path)
    else:
        fix, command = "remove the line", sudo("sed", "-i", rf"/^\s*{key}\s*=/d", path)
    return Finding(
        unit,
        f"{path}:{directive.line} sets {key}={directive.value} on {unit} (lane {lane})",
        f"at each daemon-reload it {effect} hosttune's runtime pin, until the next pass",
        fix,
        f"{command} && {own_command(exam, 'apply')}",
    )
