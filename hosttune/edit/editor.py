"""Finding the user's editor, and running it without a shell."""

import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Sequence

from hosttune.errors import Refused, quoted

VARIABLES = ("VISUAL", "EDITOR")
# sudo drops both variables by default. `editor` is the one that a Debian system has chosen.
USUAL_EDITORS = ("editor", "nano", "vim", "vi")

_TAKE_A_LINE = {"vi", "vim", "nvi", "nvim", "nano", "emacs", "joe", "micro"}
_NAME_ONE = "name one, as in `sudo EDITOR=nano hosttune edit`, or give a file with --from"


def find_editor(has_terminal: bool) -> list[str]:
    for variable in VARIABLES:
        text = os.environ.get(variable, "")
        try:
            words = shlex.split(text)
        except ValueError:
            what = f"${variable} has an open quote or a last backslash: {quoted(text)}"
            raise Refused(what, "correct it") from None
        if words and not shutil.which(words[0]):
            raise Refused(f"there is no editor {quoted(words[0])} (${variable})", _NAME_ONE)
        if words:
            return words
    # Without a terminal, these would wait for keys that never come.
    if has_terminal and (usual := next(filter(shutil.which, USUAL_EDITORS), None)):
        return [usual]
    raise Refused("no editor is set", _NAME_ONE)


def run_editor(editor: Sequence[str], path: str, line: int = 0) -> None:
    """Opens the file at that line, where the editor is known to take one."""
    program = os.path.basename(os.path.realpath(shutil.which(editor[0]) or editor[0]))
    at_line = [f"+{line}"] if line and program.partition(".")[0] in _TAKE_A_LINE else []
    # These keys are the editor's while it runs. It would inherit SIG_IGN, but not a handler.
    before = {key: signal.signal(key, lambda *_: None) for key in (signal.SIGINT, signal.SIGQUIT)}
    try:
        status = subprocess.call([*editor, *at_line, path])
    except OSError as error:
        what = f"the editor {quoted(editor[0])} cannot be started ({error.strerror})"
        raise Refused(what, _NAME_ONE) from None
    finally:
        for key, handler in before.items():
            signal.signal(key, handler)
    if status == -signal.SIGINT:
        raise KeyboardInterrupt
    if status:
        how = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
        raise Refused(f"the editor {quoted(editor[0])} {how}, so the config is left as it is")
