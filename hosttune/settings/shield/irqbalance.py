"""A running irqbalance is told which CPUs and interrupts to leave alone. It is never restarted."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hosttune.change import DRIFT, NEW, Change, Effect, Phase, Subject, Target
from hosttune.context import Context
from hosttune.cpuset import EMPTY, HIGHEST_NUMBER, CpuSet
from hosttune.errors import BadValue, Incomplete
from hosttune.kinds import SHIELD
from hosttune.layout.model import Lane
from hosttune.ledger import Key
from hosttune.machine import cgroups
from hosttune.machine.kernel_work import Interrupt, read_interrupts
from hosttune.machine.ports import Files, read_text
from hosttune.machine.sysfs import CPU, read_list
from hosttune.settings.base import Setting
from hosttune.settings.shield.config import closed_cpus, has_kernel_work, interrupts_of, open_cpus
from hosttune.tenants.globs import lanes_matching

SOCKETS = "/run/irqbalance"
SERVICE = f"{cgroups.ROOT}/{cgroups.DEFAULT_SLICE}/irqbalance.service"
BANNED_CPUS = Key(SHIELD, "banned_cpus", "irqbalance")
BANNED_INTERRUPTS = Key(SHIELD, "banned_interrupts", "irqbalance")
LONGEST_MESSAGE = 499  # it reads no more, apart from the closing NUL


@dataclass(frozen=True)
class Ban:
    own: CpuSet  # from its command line and its environment
    now: CpuSet | None  # None where it cannot be asked
    ours: CpuSet


def interrupts_with_lanes(context: Context) -> list[tuple[Interrupt, Sequence[Lane]]]:
    """Each with the lanes that name it."""

    def lanes_of(names: Sequence[str]) -> list[Lane]:
        found = (ln for n in names for ln in lanes_matching(n, context.layout.lanes, interrupts_of))
        return [*{lane.name: lane for lane in found}.values()]

    return [(each, lanes_of(each.names)) for each in read_interrupts(context.machine.files)]


class Irqbalance:
    def __init__(self, context: Context) -> None:
        machine, files = context.machine, context.machine.files
        cpus = closed_cpus(context.layout.lanes) if open_cpus(context) else EMPTY
        kept = CpuSet(
            int(each.number) for each, lanes in context.shared(interrupts_with_lanes) if lanes
        )
        self.pid = next(_running(files), "")
        name = f"irqbalance{self.pid}.sock"
        self.socket = f"{SOCKETS}/{name}" if name in files.list(SOCKETS) else ""
        self.bans: dict[Key, Ban] = {}
        self.period = 10
        environment = files.read(f"/proc/{self.pid}/environ") if self.pid else None
        self.is_root = environment is not None
        if not self.pid:
            return
        setup = machine.tasks.ask(self.socket, "setup") if self.socket and self.is_root else ""
        answer = re.fullmatch(r"SLEEP (\d+) (.*)BANNED ([0-9a-f,]+)\s*", setup)
        if setup and not answer:
            raise Incomplete("irqbalance answers in a form that hosttune does not know")
        self.period = int(answer[1]) if answer else self.period
        words = read_text(files, f"/proc/{self.pid}/cmdline").replace("\0", " ")
        self.bans = {
            BANNED_CPUS: Ban(
                _own_cpus(files, environment or ""), answer and CpuSet.from_hex(answer[3]), cpus
            ),
            BANNED_INTERRUPTS: Ban(
                _numbers(r" (?:--banirq[= ]|-i ?)(\d+)", words),
                answer and _numbers(r"IRQ (\d+)", answer[2]),
                kept,
            ),
        }

    @property
    def would_fight(self) -> bool:
        lacking = any(not ban.ours <= ban.own for ban in self.bans.values())
        return lacking and not self.socket and self.is_root


Banning = Change[Target[CpuSet], CpuSet]


class Bans(Setting[Target[CpuSet], CpuSet]):
    kind, names = SHIELD, (BANNED_CPUS.setting, BANNED_INTERRUPTS.setting)
    phase, first_cause, lifts_to_found = Phase.CLEAR, NEW, True
    turn = 1  # before the interrupts, so that it undoes none of them

    def targets(self) -> Iterator[Target[CpuSet]]:
        if not has_kernel_work(self.context):
            return
        self.service = service = self.context.shared(Irqbalance)
        if service.would_fight:
            cpus, kept = (ban.own | ban.ours for ban in service.bans.values())
            fixes = [f"IRQBALANCE_BANNED_CPULIST={cpus}"] if cpus else []
            fixes += [f"--banirq={number}" for number in kept]
            message = "irqbalance has no socket to be told through, so interrupts are left alone"
            self.fail(f"{message}; restart it with {' '.join(fixes)}")
        if not service.socket:
            self.plan.forget |= {BANNED_CPUS, BANNED_INTERRUPTS}
        for key, ban in service.bans.items():
            if ban.now is not None:  # only root may ask
                yield Target(
                    key=key,
                    value=ban.now & self._scope(key, ban.now),
                    wanted=None if ban.ours <= ban.own else ban.own | ban.ours,
                    subject=Subject("service", "irqbalance"),
                    identity=service.pid,
                )

    def _scope(self, key: Key, cpus: CpuSet) -> CpuSet:
        return self.context.topology.online if key == BANNED_CPUS else cpus

    def parse(self, text: str) -> CpuSet:
        return CpuSet.parse_or_empty(text)

    @classmethod
    def describe(cls, value: CpuSet) -> str:
        return str(value) or "none"

    def lifted(self, target: Target[CpuSet], found: CpuSet | None) -> CpuSet:
        return self.service.bans[target.key].own

    def refine(self, change: Banning) -> Banning:
        """It shows a new ban only after its next scan."""
        before, wanted, now = change.before, change.goal.value, self.context.now
        if before and not before.pending and before.wanted == change.entry.wanted != "":
            is_fresh = abs(now - before.written_at) < 2 * self.service.period + 5
            if is_fresh or change.target.value == wanted & self._scope(change.key, wanted):
                return replace(change, effect=Effect.NONE)
        cause = NEW if change.cause == DRIFT and not before else change.cause
        entry = replace(change.entry, written_at=now)
        return replace(change, effect=Effect.VISIBLE, cause=cause, entry=entry, cpus=wanted)

    def write(self, change: Banning) -> None:
        if change.key == BANNED_CPUS:
            message = f"settings cpus {change.entry.wanted or 'NULL'}"
        else:
            message = f"settings ban irqs {' '.join(map(str, change.cpus)) or 'NONE'}"
        if len(message) > LONGEST_MESSAGE:
            fix = "give irqbalance --banirq for each, or stop it"
            raise Incomplete("the list is longer than irqbalance reads", fix)
        # Before 1.9.0 it reads past the end of a message that has no NUL.
        self.machine.tasks.ask(self.service.socket, f"{message}\0")

    def read(self, change: Banning) -> Target[CpuSet]:
        """A later pass reads it back, after that scan."""
        return replace(change.target, value=change.goal.value)


def _running(files: Files) -> Iterator[str]:
    sockets = re.findall(r"irqbalance(\d+)\.sock", " ".join(files.list(SOCKETS)))
    for pid in (*sockets, *read_text(files, f"{SERVICE}/cgroup.procs").split()):
        if read_text(files, f"/proc/{pid}/comm") == "irqbalance":
            yield pid


def _own_cpus(files: Files, environment: str) -> CpuSet:
    """A ban through the socket replaces this one, so it has to include it."""
    variables = dict(item.partition("=")[::2] for item in environment.split("\0"))
    if mask := variables.get("IRQBALANCE_BANNED_CPUS"):
        return CpuSet.from_hex(mask.lower())
    try:
        if cpus := variables.get("IRQBALANCE_BANNED_CPULIST"):  # it takes an empty one for unset
            return CpuSet.parse_or_empty(cpus)
        tickless = read_text(files, f"{CPU}/nohz_full").replace("(null)", "")
        return read_list(files, f"{CPU}/isolated") | CpuSet.parse_or_empty(tickless)
    except BadValue:
        return EMPTY


def _numbers(pattern: str, text: str) -> CpuSet:
    return CpuSet(n for n in map(int, re.findall(pattern, text)) if n <= HIGHEST_NUMBER)


SETTINGS = (Bans,)
