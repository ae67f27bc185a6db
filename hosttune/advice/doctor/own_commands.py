"""hosttune's own commands, as doctor advises them. None of them makes a draft's path permanent."""

import shlex
from contextlib import suppress
from dataclasses import replace

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Finding, edit, sudo
from hosttune.config import DEFAULT_CONFIG
from hosttune.errors import Incomplete
from hosttune.install.installed import effective_config, installed_with
from hosttune.install.unit_files import SERVICE
from hosttune.machine.ports import TextFiles
from hosttune.machine.unit_sources import UnitSources, in_force


def is_draft(exam: Exam) -> bool:
    """Whether the examined file is another than the one that the units apply, or would apply."""
    used = _used_path(exam)
    if exam.is_live:
        return exam.host.resolve(used) != exam.host.resolve(exam.config_path)
    return used != exam.config_path


def adopt_command(exam: Exam) -> str:
    """Puts a draft's text into the config that the units apply."""
    return sudo("hosttune", "edit", "--from", exam.config_path)


def own_command(exam: Exam, verb: str) -> str:
    """`install` or `apply`, for the config of the units wherever they have one."""
    if installed := _installed_path(exam):
        path = installed if verb == "install" else _used_path(exam)
    elif verb == "install":
        install = sudo("hosttune", verb)
        return f"{adopt_command(exam)} && {install}" if is_draft(exam) else install
    else:
        path = exam.config_path
    return sudo("hosttune", verb, *([] if path == DEFAULT_CONFIG else ["-c", path]))


def root_copy_command(exam: Exam) -> str:
    """Has the units apply a file of root's, with the same text as the examined one."""
    if is_draft(exam):
        return adopt_command(exam)
    source = exam.host.resolve(exam.config_path)
    if _used_path(exam) != DEFAULT_CONFIG:
        adopt = sudo("hosttune", "edit", "-c", DEFAULT_CONFIG, "--from", source)
        return f"{adopt} && {sudo('hosttune', 'install')}"
    # The config is a link, which `edit` would follow. The text stays the same.
    copy = sudo("install", "-D", "-m", "644", source, f"{DEFAULT_CONFIG}.new")
    return f"{copy} && {sudo('mv', f'{DEFAULT_CONFIG}.new', DEFAULT_CONFIG)}"


def with_safe_edit(exam: Exam, finding: Finding) -> Finding:
    """A check names a file to edit. Saving the config deploys it, so it takes `hosttune edit`."""
    if finding.command != edit(exam.config_path):
        return finding
    if not is_draft(exam):
        return replace(finding, command=sudo("hosttune", "edit"))
    # sudoedit refuses a file in a folder of the user's own.
    in_editor = f"${{EDITOR:-vi}} {shlex.quote(exam.config_path)}"
    return replace(finding, command=f"{in_editor} && {adopt_command(exam)}")


def _installed_path(exam: Exam) -> str | None:
    with suppress(Incomplete):  # `units-current` reports it
        installed = installed_with(in_force(UnitSources(_files(exam)).directives(SERVICE)))
        return installed.config_path if installed else None
    return None


def _used_path(exam: Exam) -> str:
    installed = _installed_path(exam) or DEFAULT_CONFIG
    with suppress(Incomplete):
        return effective_config(_files(exam), installed)
    return installed


def _files(exam: Exam) -> TextFiles:
    return exam.host if exam.is_live else exam.files
