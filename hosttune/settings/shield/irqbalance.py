"""A running irqbalance is told which CPUs and interrupts to leave alone. It is never restarted."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hosttune.change import CONFIG, DRIFT, NEW, Change, Outcome, Phase, Plan, Remark, Result
from hosttune.control import Context
from hosttune.cpuset import EMPTY, HIGHEST_NUMBER, CpuSet
from hosttune.errors import BadValue, Incomplete
from hosttune.kinds import SHIELD
from hosttune.ledger import Key
from hosttune.machine import cgroups
from hosttune.machine.ports import Files, Machine, read_text
from hosttune.machine.sysfs import CPU, read_list

SOCKETS = "/run/irqbalance"
SERVICE = f"{cgroups.ROOT}/{cgroups.DEFAULT_SLICE}/irqbalance.service"
BANNED_CPUS = Key(SHIELD, "banned_cpus", "irqbalance")
BANNED_INTERRUPTS = Key(SHIELD, "banned_interrupts", "irqbalance")
LONGEST_MESSAGE = 499  # it reads no more


class Ban(NamedTuple):
    own: CpuSet  # from its command line and its environment
    now: CpuSet | None  # None where it cannot be asked
    ours: CpuSet


class Irqbalance:
    def __init__(self, machine: Machine, context: Context, cpus: CpuSet, kept: CpuSet) -> None:
        self.machine, self.context, files = machine, context, machine.files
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

    def plan(self, plan: Plan) -> None:
        if self.would_fight:
            cpus, kept = (ban.own | ban.ours for ban in self.bans.values())
            fixes = [f"IRQBALANCE_BANNED_CPULIST={cpus}"] * bool(cpus)
            fixes += [f"--banirq={number}" for number in kept]
            message = "irqbalance has no socket to be told through, so interrupts are left alone"
            plan.failures.append(Remark(SHIELD, f"{message}; restart it with {' '.join(fixes)}"))
        for key in (BANNED_CPUS, BANNED_INTERRUPTS):
            if self.socket:
                self._plan_ban(plan, key, self.bans[key])
            else:
                plan.forget.add(key)

    def _plan_ban(self, plan: Plan, key: Key, ban: Ban) -> None:
        context, before = self.context, self.context.ledger.entries.get(key)
        pid, _, sent_at = before.identity.partition(" ") if before else ("", "", "")
        is_told, wanted = pid == self.pid, ban.own | ban.ours
        if ban.now is None:
            return  # only root may ask, and the ledger is left as it is
        releases = ban.ours <= ban.own
        if releases and not is_told:
            plan.forget.add(key)
            return
        entry = context.entry(key, str(ban.own), "" if releases else str(wanted), "")
        scope = context.topology.online if key == BANNED_CPUS else wanted | ban.now
        # It shows a new ban only after its next scan.
        is_fresh = sent_at.isdecimal() and abs(context.now - int(sent_at)) < 2 * self.period + 5
        is_sent = before and is_told and not before.pending and before.wanted == str(wanted)
        if is_sent and not releases and (is_fresh or ban.now & scope == wanted & scope):
            plan.keep[key] = entry
            return
        cause = context.cause(key, entry.wanted, NEW)
        plan.changes.append(
            Change(
                key=key,
                subject="service irqbalance",
                lane="",
                old=str(ban.now & scope) or "none",
                new=str(wanted) or "none",
                phase=Phase.CLEAR,
                cause=(NEW if not is_told else CONFIG if releases else DRIFT)
                if cause == DRIFT
                else cause,
                entry=entry._replace(identity=f"{self.pid} {int(context.now)}"),
                cpus=wanted,
                forget=releases,
            )
        )

    def write(self, change: Change) -> None:
        if change.key == BANNED_CPUS:
            message = f"settings cpus {change.entry.wanted or 'NULL'}"
        else:
            message = f"settings ban irqs {' '.join(map(str, change.cpus)) or 'NONE'}"
        if len(message) > LONGEST_MESSAGE:
            fix = "give irqbalance --banirq for each, or stop it"
            raise Incomplete("the list is longer than irqbalance reads", fix)
        self.machine.tasks.ask(self.socket, message)

    def read(self, change: Change, error: str) -> Outcome:
        """A ban shows only after irqbalance's next scan, so a later pass reads it back."""
        if error:
            return Outcome(change, Result.FAILED, detail=error)
        return Outcome(change, Result.DONE, change.entry.wanted)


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
        if "IRQBALANCE_BANNED_CPULIST" in variables:
            return CpuSet.parse_or_empty(variables["IRQBALANCE_BANNED_CPULIST"])
        tickless = read_text(files, f"{CPU}/nohz_full").replace("(null)", "")
        return read_list(files, f"{CPU}/isolated") | CpuSet.parse_or_empty(tickless)
    except BadValue:
        return EMPTY


def _numbers(pattern: str, text: str) -> CpuSet:
    return CpuSet(n for n in map(int, re.findall(pattern, text)) if n <= HIGHEST_NUMBER)
