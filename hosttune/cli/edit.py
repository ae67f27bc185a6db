import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import click
from click.shell_completion import CompletionItem

from hosttune.advice.history.configs import NAMES, difference
from hosttune.cli.options import bare_config_option, machine_option, open_machine
from hosttune.cli.output import log, log_problems, say
from hosttune.cli.reports import finish_apply, pause_lines, warn_of_other_config
from hosttune.config import CONFIG_VARIABLE, DEFAULT_CONFIG
from hosttune.edit.copies import Copy, check_copy, differs, make_copy, save
from hosttune.edit.editor import find_editor, run_editor
from hosttune.edit.original import Original, read_original
from hosttune.edit.start import from_config, from_option, would_lose
from hosttune.errors import Exit, HosttuneError, Level, Refused
from hosttune.install.installed import config_of_units, effective_config
from hosttune.machine.live.configs import LiveConfigs
from hosttune.passes.apply import apply
from hosttune.passes.report import Report
from hosttune.passes.request import Request

YES, NO, EDIT = "yes", "no", "edit"
# visudo leaves at an x, and git at a q.
_ANSWERS = {"y": YES, YES: YES, "e": EDIT, EDIT: EDIT, "n": NO, NO: NO, "x": NO, "q": NO}


def _complete_source(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    """A shell takes either words or files, and never both."""
    names = [CompletionItem(name) for name in NAMES if typed and name.startswith(typed)]
    return names or [CompletionItem(typed, type="file")]


@click.command("edit")
@bare_config_option(
    help=f"The config: else ${CONFIG_VARIABLE}, else that of the units, else {DEFAULT_CONFIG}.",
)
@machine_option
@click.option(
    "--from",
    "source",
    metavar="previous|HASH|FILE",
    shell_complete=_complete_source,
    help="Take this config, and open no editor.",
)
@click.option("-y", "--yes", is_flag=True, help="Ask nothing. It is required without a terminal.")
def command(
    config_path: str | None, machine_path: str | None, source: str | None, yes: bool
) -> Exit:
    """Edit a copy of the config, see what it would change, then save and apply it.

    The editor is $VISUAL, or else $EDITOR. A copy that is not saved is kept. With no config yet,
    the copy starts as the draft that `init` prints.
    """
    if not (yes or _has_terminal()):
        fix = "add --yes, or only look with `hosttune apply --dry-run -c FILE`"
        raise Refused("there is no terminal to ask on", fix)
    if machine_path is not None and config_path is None:
        raise Refused("--machine never touches this host's config", "name another with -c")
    machine = open_machine(machine_path)
    with machine.state.lock():
        pass  # whoever may not change the host learns it before typing anything
    options = [] if config_path is None else ["-c", config_path]
    if machine_path is not None:
        options += ["--machine", machine_path]
    if config_path is None:
        files = machine.files
        config_path = config_of_units(files) or effective_config(files, DEFAULT_CONFIG)
    original = read_original(config_path)
    kept = LiveConfigs() if machine_path is None else None
    if source is None:
        editor, start = find_editor(_has_terminal()), from_config(machine, original)
    else:
        editor, start = None, from_option(source, original, kept)
    keeps_old_text = would_lose(original, start, kept)
    copy = Copy(config_path, start)
    return Dialogue(machine_path, original, copy, options, not yes, keeps_old_text).run(editor)


@dataclass
class Dialogue:
    """One edit, from the opening of its copy to the pass."""

    machine_path: str | None  # opened anew for each step, since an editor can be open for hours
    original: Original
    copy: Copy
    options: Sequence[str]  # that a later edit needs, to reach the same config
    asks: bool
    keeps_old_text: bool  # as a copy, since it is nowhere else
    is_saved: bool = False

    def run(self, editor: Sequence[str] | None) -> Exit:
        try:
            for other in self.copy.others:
                if differs(other, self.original.data):
                    hint = self._resume_hint(other)
                    log(Level.NOTICE, f"note: another edit is unfinished: {hint}")
            for note in self.copy.start.notes:
                log(Level.NOTICE, f"note: {note}")
            return self._review(editor)
        except HosttuneError as error:
            log_problems(error.problems)  # here, so that the last line says how to go on
            return error.exit_code
        finally:
            if self.copy.holds_work and not self.is_saved:
                log(Level.WARNING, f"your copy is kept: {self._resume_hint(self.copy.path)}")
            else:
                self.copy.remove()

    def _review(self, editor: Sequence[str] | None) -> Exit:
        line = 0
        while True:
            if editor:
                run_editor(editor, self.copy.path, line)
            machine, data = open_machine(self.machine_path), self.copy.read()
            try:
                report = check_copy(machine, self.copy, data)
            except Refused as error:
                log_problems(error.problems)
                if not self.asks or _ask("Edit it again? [Y/n]", default=YES) == NO:
                    return Exit.REFUSED
                line = next((each.place.line for each in error.problems if each.place), 0)
            else:
                self.original.require_unchanged()
                if data == self.original.data and (editor or not (report.lines or report.errors)):
                    self.is_saved = True
                    log(Level.NOTICE, f"{self.original.path} is unchanged")
                    return Exit.OK
                self._show(data, report)
                warn_of_other_config(machine, self.original.path, report)
                answer = _ask("Save and apply it? [y/N, or e to edit]", NO) if self.asks else YES
                if answer == YES:
                    return self._deploy(data)
                if answer == NO:
                    log(Level.NOTICE, f"{self.original.path} is left as it is")
                    return Exit.OK
                line = 0
            editor = editor or find_editor(has_terminal=True)

    def _show(self, data: bytes, report: Report) -> None:
        if self.original.data is not None and data != self.original.data:
            lines, why_none = difference(self.original.data, data)
            for text in [*(lines or [f"({why_none})"]), ""]:
                say(text.expandtabs())
        changes = [str(line) for line in report.lines if not line.result]
        for text in changes or ["no setting would change"]:
            say(text)
        for note in report.notes:
            log(Level.NOTICE, f"note: {self.copy.named_in(note)}")
        for error in report.errors:
            log(Level.WARNING, f"warning: the pass would exit 3: {self.copy.named_in(error)}")
        for pause in pause_lines(report):
            log(Level.WARNING, f"warning: {pause}; what that holds back is set only once it ends")

    def _deploy(self, data: bytes) -> Exit:
        machine, original = open_machine(self.machine_path), self.original
        # One lock for it all. Otherwise another edit could come between the look and the write,
        # or the daemon could make the changes, and the history would not name the user.
        with machine.state.lock():
            if self.asks:  # the machine may have changed while the question waited
                check_copy(machine, self.copy, data)
            original.require_unchanged()
            if self.keeps_old_text and original.data:
                hint = self._resume_hint(make_copy(original.path, original.data))
                log(Level.NOTICE, f"note: the old text was not applied, so it is kept: {hint}")
            if data != original.data:
                save(machine, original, data, log)
            self.is_saved = True
            report = apply(machine, Request(original.path), log)
        return finish_apply(report, "text")

    def _resume_hint(self, copy_path: str) -> str:
        line = shlex.join(["hosttune", "edit", *self.options, "--from", copy_path])
        if self.machine_path is None:
            line = f"sudo {line}"
        return f"`{line}` goes on with it"


def _has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _ask(question: str, default: str) -> str:
    """The end of input counts as Ctrl-C."""
    while True:
        typed = b""
        try:
            click.echo(f"{question} ", nl=False, err=True)
            typed = sys.stdin.buffer.readline()
        finally:
            if not typed.endswith(b"\n"):
                click.echo(err=True)
        if not typed.endswith(b"\n"):
            raise KeyboardInterrupt
        if answer := _ANSWERS.get(typed.decode(errors="replace").strip().lower() or default):
            return answer
