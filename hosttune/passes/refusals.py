"""A refused config in the history: one entry when the refusal begins, and one when it ends."""

from dataclasses import replace

from hosttune.config.load import digest_of
from hosttune.engine.history import record_act
from hosttune.errors import Log, Refused
from hosttune.ledger import Ledger
from hosttune.machine.ports import Machine
from hosttune.passes.accepted import name_of
from hosttune.passes.request import Request


def begin(
    machine: Machine, ledger: Ledger, request: Request, refusal: Refused, log: Log, goes_on: bool
) -> bool:
    """False unless it is news. A refusal of a command that someone typed is only theirs to see."""
    reasons = digest_of(str(refusal).encode(errors="replace"))[:16]
    mark = f"{name_of(request.config_path)} {reasons}"
    is_unattended = request.is_daemons or machine.journal.runner.logs_to_journal
    if not is_unattended or mark == ledger.header.refused:
        return False
    ledger.header = replace(ledger.header, refused=mark)
    effect = "the last accepted one stays in force" if goes_on else "this pass sets nothing"
    record_act(machine, log, f"the config is refused, so {effect}: {refusal.problems[0]}")
    return True


def end(machine: Machine, ledger: Ledger, config_path: str, log: Log) -> None:
    if ledger.header.refused.startswith(name_of(config_path)):
        ledger.header = replace(ledger.header, refused="")
        record_act(machine, log, "the config is valid now")
