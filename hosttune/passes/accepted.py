"""The config that a pass last accepted since this boot. It stands in for a file that is refused."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from hosttune.config.load import digest_of
from hosttune.errors import Incomplete, Refused
from hosttune.ledger import Ledger
from hosttune.machine.ports import RUN_FOLDER, Machine, boot_id

Answer = TypeVar("Answer")

STANDS_IN = (
    "the last accepted config stands in for it, but a reboot would set nothing; "
    "mend it with `sudo hosttune edit`"
)


def name_of(config_path: str) -> str:
    return digest_of(os.fsencode(os.path.abspath(config_path)))[:16]


def last_accepted(machine: Machine, config_path: str) -> bytes | None:
    with suppress(Incomplete):  # such as a private config, to a user who is not root
        return machine.state.read(_copy_path(machine, config_path))
    return None


def accept(machine: Machine, ledger: Ledger, config_path: str, source: bytes) -> None:
    """The copy is no more readable than the file. The caller holds the lock."""
    is_private = True
    with suppress(OSError):
        is_private = not os.stat(config_path).st_mode & stat.S_IROTH
    if (last_accepted(machine, config_path), ledger.header.is_copy_private) != (source, is_private):
        path = _copy_path(machine, config_path)
        machine.state.remove(path)  # if the write fails, no copy is better than an outdated one
        machine.state.write(path, source, mode=0o600 if is_private else 0o644)
        ledger.header = replace(ledger.header, is_copy_private=is_private)


def or_last_accepted(
    machine: Machine,
    config_path: str,
    use: Callable[[bytes | None], Answer],
    refusal: Refused | None = None,
) -> tuple[Answer, Refused | None]:
    """Calls `use` for the file, as None, and after a refusal for the last accepted config.

    A `refusal` that is known already spares the first call.
    """
    if not refusal:
        try:
            return use(None), None
        except Refused as error:
            refusal = error
    if source := last_accepted(machine, config_path):
        with suppress(Refused):
            return use(source), refusal
    raise Refused(refusal.problems)


def _copy_path(machine: Machine, config_path: str) -> str:
    """Each file has a copy of its own, so that a draft never stands in for the real config."""
    boot = digest_of(boot_id(machine.files).encode())[:8]
    return f"{RUN_FOLDER}/accepted-{boot}-{name_of(config_path)}.yaml"
