"""Keeps the targets and `busy` between passes: it reads, chooses, and asks for a pass to write."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from hosttune.change import TARGET
from hosttune.config.model import ANY_CARD, TEMPERATURES
from hosttune.cpuset import CpuSet
from hosttune.daemon.card_meter import NvidiaWatch
from hosttune.daemon.controllers import Controllers
from hosttune.daemon.lending import Lending
from hosttune.daemon.meters import Look, Meters
from hosttune.daemon.slowable import Slowable, slowable_cards, slowable_lanes
from hosttune.daemon.work import Busy
from hosttune.engine.history import record_act
from hosttune.errors import Incomplete, Level, Log
from hosttune.kinds import GPUS
from hosttune.machine.author import Author
from hosttune.machine.ports import TARGETS_PATH, Machine
from hosttune.passes.pause import OPERATOR_PATH
from hosttune.passes.report import Report
from hosttune.policy.steps import Inputs
from hosttune.profiles import memory
from hosttune.targets import lines
from hosttune.targets.choices import Choices, Reading, read_choices, write_choices

LOOK_SECONDS, HURRIED_SECONDS = 2.0, 1.0
QUIET_SECONDS = 600


class Due(NamedTuple):
    """A pass that the daemon is to run."""

    kinds: frozenset[str]
    is_step: bool = False


class Keeper:
    def __init__(
        self, machine: Machine, log: Log, open_nvidia: Callable[[], NvidiaWatch], lending: Lending
    ) -> None:
        self.machine, self.log, self.open_nvidia, self.lending = machine, log, open_nvidia, lending
        self.choices = read_choices(machine)
        self.controllers, self.busy = Controllers(self.choices.caps), Busy(self.choices.busy)
        self.inputs: Inputs | None = None
        self.meters: Meters | None = None
        self.lanes: dict[str, CpuSet] = {}
        self.cards: list[Slowable] = []
        self.next_look, self._pause_seconds = math.inf, LOOK_SECONDS
        self._warned_at: dict[str, float] = {}  # by target
        self._orders: list[bytes | None] = []
        self._failure = ""  # what the log has already
        self._author = Author.this_process(machine)

    @property
    def seconds_left(self) -> float:
        return self.next_look - self.machine.clock.monotonic()

    def follow(self, report: Report) -> None:
        """After a pass, which knows the config, the profiles and the pauses."""
        if self.meters:
            self._orders = self._read_orders()
        if not report.surveys:  # a pause, with no target to keep through it
            return
        inputs = report.surveys[0].inputs
        if inputs and inputs.config.needs_daemon:
            self._aim(inputs, report)
        elif inputs or not self.inputs:
            self._end()
        else:  # a revert, whose end must be noticed
            self.inputs = replace(self.inputs, released=self.inputs.config.slowed_kinds)
            self.controllers.aim({}, (), ())
        if self.meters:
            known = self.choices.readings
            self._publish({name: known.get(name, Reading()) for name in self.controllers.limits})

    def _aim(self, inputs: Inputs, report: Report) -> None:
        if self.meters and self.inputs and self.inputs.config.digest != inputs.config.digest:
            self.meters.cards.close()
            self.meters, self.cards = None, []
        if not self.meters:
            self.meters, self._orders = Meters(self.machine, self.open_nvidia), self._read_orders()
            self.next_look = self.machine.clock.monotonic() + LOOK_SECONDS
        self.inputs, context = inputs, report.context or report.surveys[0].survey.context
        context = replace(context, layout=context.layout.as_lent())
        self.lanes = {lane.name: lane.cpus for lane in context.layout.lanes}
        entries = [entry for entry in inputs.config.slowing if entry.kind not in inputs.released]
        for survey in (found.survey for found in report.surveys):
            if GPUS in survey.kinds and any(entry.cards for entry in entries):
                self.cards = [*slowable_cards(survey.context, inputs)]
        slowables = [*slowable_lanes(context, inputs), *self.cards]
        usable = [each for each in slowables if each.entries[0] in entries]
        self.controllers.aim(inputs.targets, entries, usable)

    def _end(self) -> None:
        if self.meters:
            self.meters.cards.close()
        if self.choices != Choices():
            self._tell({})
            with suppress(Incomplete):  # a config without targets takes no notice of it
                self.machine.state.remove(TARGETS_PATH)
        self.choices, self.controllers, self.busy = Choices(), Controllers({}), Busy(())
        self.inputs, self.meters, self.next_look = None, None, math.inf

    def look(self) -> Due | None:
        if not (self.inputs and self.meters):
            return None
        config, before, limits = self.inputs.config, self.choices, self.controllers.limits
        watched = {profile.busy.value for profile in config.profiles if profile.busy}
        look = self.meters.look({*limits, *watched & {ANY_CARD}}, self.lending.is_alert)
        self.lending.see_cards(look.cards)
        self.controllers.see(look, self.machine.files)
        self.busy.see(watched, self.lanes, look)
        self._publish({name: self._latest(name, look) for name in limits})
        chosen, was_chosen = self.choices.chosen, before.chosen
        moved = (e for e in config.slowing if chosen.get(e.name) != was_chosen.get(e.name))
        kinds = frozenset(entry.kind for entry in moved)
        budgets = [(look.readings[n].value, v) for n, v in limits.items() if n not in TEMPERATURES]
        # A card's watts are the mean of its last second, so they need longer to show a step.
        is_urgent = kinds and GPUS not in kinds and any(watts > most for watts, most in budgets)
        self._pause_seconds = HURRIED_SECONDS if is_urgent else LOOK_SECONDS
        self.next_look = self.machine.clock.monotonic() + self._pause_seconds
        orders, self._orders = self._orders, self._read_orders()
        if before.busy != self.choices.busy or orders != self._orders:
            return Due(config.profile_kinds | config.slowed_kinds)
        return Due(kinds, is_step=True) if kinds else None

    def after_writing(self) -> None:
        """The next reading is of the time since the step."""
        if self.meters:
            self.meters.restart_energy()
            self.next_look = self.machine.clock.monotonic() + self._pause_seconds

    def stop(self) -> None:
        """The caps stay as they are, and `check` says that nobody keeps them."""
        if self.meters:
            self._write(replace(self.choices, author=Author()))
            self.meters.cards.close()

    def _latest(self, target: str, look: Look) -> Reading:
        """A reading that was left out, as when a counter wraps, changes nothing that is shown."""
        reading = look.readings[target]
        is_left_out = target not in TEMPERATURES and reading == Reading()
        return self.choices.readings.get(target, reading) if is_left_out else reading

    def _read_orders(self) -> list[bytes | None]:
        """`profile`, `pause` and `revert` leave these files, and can change what is to be held."""
        with suppress(Incomplete):  # the periodic pass reports it
            return [self.machine.state.read(path) for path in (memory.PATH, OPERATOR_PATH)]
        return []

    def _publish(self, readings: dict[str, Reading]) -> None:
        readings = {name: self.controllers.judged(name, each) for name, each in readings.items()}
        self._tell(readings)
        author = self._author.now(self.machine)
        self._write(Choices(self.controllers.caps, readings, self.busy.names, author))

    def _write(self, choices: Choices) -> None:
        self.choices = choices
        try:
            write_choices(self.machine, choices)
            self._failure = ""
        except Incomplete as error:
            if str(error) != self._failure:
                self.log(Level.ERROR, f"no target is held: {error}")
            self._failure = str(error)

    def _tell(self, readings: dict[str, Reading]) -> None:
        for name in dict.fromkeys([*self.choices.readings, *readings]):
            before, now = self.choices.readings.get(name, Reading()), readings.get(name, Reading())
            limit = self.controllers.limits[name] if name in readings else 0.0
            slowed = self.controllers.slowed_for(name)
            for level, line in lines.news(name, limit, before, now, slowed):
                if level is not Level.WARNING or self._may_warn(name):
                    record_act(self.machine, self.log, line, TARGET, level)

    def _may_warn(self, target: str) -> bool:
        """Under a load that comes in bursts, a target goes out of reach with each of them."""
        now = self.machine.clock.monotonic()
        is_news = now - self._warned_at.get(target, -math.inf) >= QUIET_SECONDS
        self._warned_at[target] = now
        return is_news
