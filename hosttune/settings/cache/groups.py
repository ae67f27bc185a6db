"""The control: one resctrl group for each limited lane, holding that lane's CPUs."""

import errno
from collections.abc import Sequence
from contextlib import ExitStack

from hosttune.change import Change, Outcome, Plan, Result
from hosttune.control import Control, Errors
from hosttune.errors import Incomplete, KernelRefusal, NoAnswer
from hosttune.kinds import CACHE
from hosttune.ledger import Key
from hosttune.machine import resctrl
from hosttune.machine.ports import CPUS, read_text
from hosttune.settings.cache import shares
from hosttune.settings.cache.config import NONE
from hosttune.settings.cache.planning import Planner
from hosttune.settings.cache.reading import Reading, held_by_others, read_group, read_groups


class Groups(Control):
    kind = CACHE
    planner: Planner | None = None  # None where resctrl is not mounted
    _locked_out: NoAnswer | None = None  # a pass waits for the lock in vain only once

    def observe(self) -> None:
        self.reading: Reading | None = read_groups(self.machine.files)

    def plan(self) -> Plan:
        if self.reading is None:
            # The groups went with the mount, and `judge` has said what the config lacks.
            plan = Plan()
            plan.forget.update(key for key, _ in self.context.ledger.of_kind(CACHE))
            return plan
        self.planner = Planner(self.context, self.reading)
        return self.planner.plan()

    def write(self, changes: Sequence[Change]) -> Errors:
        errors: dict[Key, str] = {}
        with ExitStack() as stack:
            if lockout := self._lock(stack):
                # Any user can hold that lock, and must not be able to block a revert. A removal
                # depends on nothing that another tool could change meanwhile.
                errors = {change.key: lockout for change in changes if not change.forget}
            # A group gets its CPUs last, and only if its ceilings are in force.
            stopped: dict[str, str] = {}
            for change in (change for change in changes if change.key not in errors):
                name = change.key.target
                if name in stopped and change.key.setting == CPUS:
                    errors[change.key] = stopped[name]
                elif error := self._attempt(change):
                    errors[change.key] = stopped[name] = error
        return errors

    def _lock(self, stack: ExitStack) -> str:
        """Returns why it is not held."""
        try:
            if not self._locked_out:
                stack.enter_context(self.machine.resctrl.lock())
        except NoAnswer as error:
            self._locked_out = error
        except Incomplete as error:
            return str(error)
        return str(self._locked_out or "")

    def _attempt(self, change: Change) -> str:
        try:
            self._write(change)
        except Incomplete as error:
            # After any other error, that file still holds the reason for an older one.
            codes = (errno.EINVAL, errno.ENOSPC, errno.EBUSY)
            is_explained = isinstance(error, KernelRefusal) and error.errno in codes
            reason = read_text(self.machine.files, resctrl.LAST_STATUS) if is_explained else ""
            return str(error) if reason in ("", "ok") else f"{error} ({' '.join(reason.split())})"
        return ""

    def _write(self, change: Change) -> None:
        files, port, name = self.machine.files, self.machine.resctrl, change.key.target
        exists = name in files.list(resctrl.ROOT)
        if change.forget:
            if exists:
                port.remove_group(name)
            return
        if not exists:
            port.make_group(name)
        if change.key.setting != CPUS:
            port.write(name, resctrl.SCHEMATA, resctrl.format_schemata(self._wanted(change)))
            return
        # Read again under the lock, since the write would take CPUs from whoever has them now.
        cpus = self._planner().cpus_after(change)
        for other, held in held_by_others(files).items():
            if held & cpus:
                raise Incomplete(f"group {other} has just taken CPUs {held & cpus}")
        port.write(name, resctrl.CPUS_LIST, str(cpus))

    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]:
        outcomes = []
        for change in changes:
            try:
                found = self._mismatch(change)
                detail = found and errors.get(change.key, f"it reads {found} after the write")
            except Incomplete as error:
                detail = str(error)
            result = Result.FAILED if detail else Result.DONE
            outcomes.append(Outcome(change, result, "" if detail else change.entry.wanted, detail))
        return outcomes

    def _mismatch(self, change: Change) -> str:
        """What the setting is, unless it is as wanted."""
        files, (_, setting, name) = self.machine.files, change.key
        exists = name in files.list(resctrl.ROOT)
        if change.forget or not exists:
            return "" if exists != change.forget else change.old
        group, mount = read_group(files, name), self._planner().mount
        if setting == CPUS:
            holds = group.cpus == self._planner().cpus_after(change)
            return "" if holds else str(group.cpus or NONE)
        holds = shares.part(group.schemata, setting, mount) == self._wanted(change)
        return "" if holds else shares.describe(group.schemata, setting, mount)

    def _wanted(self, change: Change) -> resctrl.Schemata:
        planner = self._planner()
        return shares.part(planner.schemata[change.lane], change.key.setting, planner.mount)

    def _planner(self) -> Planner:
        assert self.planner, "only a plan makes changes"
        return self.planner
