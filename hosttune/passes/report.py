"""A pass's results, with the circumstances that the commands and the daemon ask about."""

from collections.abc import Sequence

from hosttune.change import Remark, Tenant
from hosttune.context import Context
from hosttune.engine.results import STATE, Results
from hosttune.errors import Exit, Refused
from hosttune.passes.pause import Pause
from hosttune.passes.request import Surveyed
from hosttune.policy.steps import Inputs
from hosttune.profiles.moment import Moment


class Report(Results):
    def __init__(self, pauses: Sequence[Pause], now: float) -> None:
        super().__init__(now)
        self.pauses = pauses
        self.kinds: frozenset[str] = frozenset()
        self.moment: Moment | None = None  # where the profiles stand, if there are any
        self.refusal: Refused | None = None  # of the file, if the last accepted config stood in
        self.is_waiting = False
        self.wants_events = False
        self.cgroups_to_watch: set[str] = set()
        self.saw_docker_enforce = False
        self.context: Context | None = None  # None where a pause stopped the pass
        self.surveys: list[Surveyed] = []  # the ordinary one, and then that of heat in a pause
        self.tenants: list[Tenant] = []
        self.failures += (Remark(STATE, pause.damage) for pause in pauses if pause.damage)

    @property
    def inputs(self) -> Inputs | None:
        return self.surveys[-1].inputs if self.surveys else None

    @property
    def apply_exit(self) -> Exit:
        return Exit.INCOMPLETE if self.failures else Exit.OK

    @property
    def check_exit(self) -> Exit:
        has_drift = any(not line.change.young for line in self.lines)
        return self.apply_exit or (Exit.FINDINGS if has_drift or self.pauses else Exit.OK)
