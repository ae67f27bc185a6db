"""The ledger on disk."""

from contextlib import suppress
from dataclasses import replace

from hosttune.errors import Incomplete
from hosttune.kinds import KINDS
from hosttune.ledger import Ledger
from hosttune.machine.ports import LEDGER_PATH, RUN_FOLDER, SPARE_LEDGER_PATH, Machine, boot_id

# Tells a lost ledger from a first pass.
WITNESS_PATH = f"{RUN_FOLDER}/ledger-written"


class Store:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.warning = ""  # why the ledger, or a part of it, was not loaded
        self.error = ""  # why it was not saved
        self.is_new = False  # nothing shows that there ever was a ledger
        self.spares_disk = False  # it is saved in /run, and the next ordinary pass moves it back
        self.ledger = Ledger()
        self._saved: bytes | None = None
        try:
            self._load()
        except (Incomplete, ValueError) as error:
            self.ledger.damage.append(str(error))
        if damage := self.ledger.damage:
            self.ledger.header = replace(self.ledger.header, lost=KINDS)
            self.warning = (
                f"the ledger {LEDGER_PATH} is lost or damaged ({damage[0]}); it is rebuilt from "
                "the config, so what the config no longer names may never be released"
            )
        self.ledger.enter_boot(boot_id(machine.files))

    def _load(self) -> None:
        state = self.machine.state
        spare = state.read(SPARE_LEDGER_PATH)
        self._saved = None if spare else state.read(LEDGER_PATH)
        if (data := spare or self._saved) is not None:
            self.ledger = Ledger.parse(data)
        elif state.read(WITNESS_PATH) is not None:
            raise ValueError("it is missing")
        else:
            self.is_new = True

    def save(self) -> None:
        """Never raises: a ledger that cannot be written must not stop the healing."""
        data, state = self.ledger.dump(), self.machine.state
        if data == self._saved:
            return
        if self.spares_disk:
            with suppress(Incomplete):
                state.write(SPARE_LEDGER_PATH, data)
                self._saved = data
                return
        try:
            state.write(LEDGER_PATH, data)
            state.remove(SPARE_LEDGER_PATH)
            self.error = ""
        except Incomplete as error:
            self.error = f"{error}; until it can be, the ledger is kept in {SPARE_LEDGER_PATH}"
            try:
                state.write(SPARE_LEDGER_PATH, data)
            except Incomplete as second:
                self.error = f"{error}, and {second}"
        with suppress(Incomplete):  # without it, a loss is only taken for a first pass
            if state.read(WITNESS_PATH) is None:
                state.write(WITNESS_PATH, b"")
        self._saved = data
