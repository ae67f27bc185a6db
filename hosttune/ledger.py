"""What hosttune has set and seen: the memory that lets it release, and tell drift from edits."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

from hosttune.cpuset import EMPTY, HIGHEST_NUMBER, CpuSet
from hosttune.errors import listed, quoted
from hosttune.kinds import FOLLOWING_KINDS, LOANS, TABLE, TENANT_KINDS
from hosttune.ledger_revision import REVISION, revise
from hosttune.records import Record, dump_document, expect, from_json, parse_document, to_json
from hosttune.topology import EFFICIENCY, NOWHERE, PERFORMANCE, Core

VERSION = 1
LARGEST_BYTES = 32 << 20
LONGEST_NAME = 1024
LONGEST_VALUE = 64  # characters; a list of CPUs may be longer

LOST_RULE_FIX = (
    "correct the rule with `hosttune edit`, or remove it if its tenants are gone for good"
)

Part = TypeVar("Part")
Figures = dict[str, dict[str, float]]  # metric -> lane or card -> value

CAUSES = ("config", "new", "hardware", "drift", "profile", "target", "loan")
CONFIG, NEW, HARDWARE, DRIFT, PROFILE, TARGET, LOAN = CAUSES


class Key(NamedTuple):
    kind: str
    setting: str
    target: str


@dataclass(frozen=True)
class Actor:
    """Who made a change, or undid a setting. What is not known is empty, and never guessed."""

    command: str = ""  # the program's name alone: its arguments may hold secrets
    pid: int = 0
    unit: str = ""
    user: str = ""
    note: str = ""  # what limits the answer, such as that the process was gone

    def __str__(self) -> str:
        if not (self.command or self.pid):
            return self.note or self.user or "unknown"
        facts = (self.pid and f"pid {self.pid}", self.unit, self.user, self.note)
        details = ", ".join(fact for fact in facts if fact)
        name = self.command or "a process"
        return f"{name} ({details})" if details else name


@dataclass(frozen=True)
class Entry:
    """One setting that hosttune owns. Values are text, in the platform's own units."""

    found: str = ""
    wanted: str = ""  # empty while the setting is being released
    settled: str = ""
    lane: str = ""
    layout: str = ""  # the digest of the layout that last wanted this value
    pending: str = ""  # the cause of a write that has not been read back yet
    boot: str = ""  # set where a reboot voids the entry
    identity: str = ""  # tells the target from a later one with the same key
    cgroup: str = ""
    gone_since: float = 0.0
    noted: bool = False  # the note about this value has been said
    warned: str = ""  # the doubt about this target that was last said, whatever the value
    held: bool = False  # something else kept the target from the value at the last write
    is_trial: bool = False  # only a sweep or a loan has set it
    written_at: float = 0.0  # for a target that shows a write only later
    undone: int = 0  # drifts in a row, each soon after the last
    undone_at: float = 0.0
    parent: str = ""  # the slice in which a container starts, unless that is the usual one
    before_heat: str = ""  # where only heat sets this, the value that returns once it is cool
    tenant: str = ""  # such as "container web", where the key names only its cgroup or its scope


@dataclass(frozen=True)
class Rule:
    """A rule that names tenants, as the last whole pass found it."""

    text: str = ""
    lane: str = ""
    has_matched: bool = False
    is_lost: bool = False  # it is an exclusive lane's, and once matched, and now does not
    traits: tuple[str, ...] = ()  # of the tenants that it last matched, to know them again
    likely: tuple[str, ...] = ()  # the tenants that a lost rule was probably meant for

    @property
    def trouble(self) -> str:
        what = f"the rule {quoted(self.text)} of the exclusive lane {self.lane} no longer matches"
        return (
            f"{what}, and these look like its tenants: {listed(self.likely)}"
            if self.likely
            else what
        )


@dataclass(frozen=True, order=True)
class Stamp:
    time: float = 0.0
    exit_code: int = 0


@dataclass(frozen=True)
class Drift:
    time: float = 0.0
    message: str = ""


@dataclass(frozen=True)
class LaneSummary:
    cpus: CpuSet = EMPTY
    cores: int = 0
    offline: CpuSet = EMPTY
    keys: tuple[str, ...] = ()  # those of the config for which it has a value


@dataclass(frozen=True)
class Header:
    boot: str = ""
    present: CpuSet = EMPTY  # the CPUs of the machine that `cores` describes
    validated: str = ""  # hosttune's version and the config hash that passed the schema
    unfinished: str = ""  # that hash again, while only passes over some kinds have judged it
    refused: str = ""  # the config whose refusal is in the history, and not yet its end
    is_copy_private: bool = False  # only root may read the copy of the accepted config
    kept: str = ""  # the hash of the latest config of which a copy was kept
    metrics: bool = False
    forgets_usage: bool = False
    lost: tuple[str, ...] = ()  # kinds whose entries were lost, and that no pass has adopted since
    forgot_found: bool = False  # a loss took the values that were found, and no revert has said so
    profiles: tuple[str, ...] = ()
    profiles_on: tuple[str, ...] = ()
    kills_read_at: float = 0.0  # the kernel's log has told of every kill up to then


class Ledger:
    def __init__(self) -> None:
        self.header = Header()
        self.entries: dict[Key, Entry] = {}
        self.lifted: dict[Key, Entry] = {}  # no longer owned, but a revert restores what was found
        self.cooling: dict[Key, Entry] = {}  # what heat has lowered during a pause
        self.rules: dict[str, dict[str, Rule]] = {}  # kind -> a hash of the rule's text -> rule
        self.cores: tuple[Core, ...] = ()
        self.gpu_nodes: dict[str, int] = {}  # for this boot
        self.gpu_addresses: dict[str, str] = {}  # by UUID, for passes before the driver has loaded
        self.applied: dict[str, str] = {}  # kind -> digest of the layout last applied
        self.failures: dict[str, int] = {}  # kind -> failures in its last pass
        self.passes: dict[str, Stamp] = {}  # "apply" or "daemon" -> its last pass
        self.lanes: dict[str, LaneSummary] = {}
        self.figures: dict[str, Figures] = {}  # by kind
        self.targets: Figures = {}  # the targets that are in force, and the caps chosen for them
        self.drifts: dict[str, dict[str, int]] = {}  # kind -> lane -> count
        self.kills: dict[str, int] = {}  # by lane
        self.kill_counters: dict[str, int] = {}  # by cgroup, what the kernel had counted last time
        self.last_drift = Drift()
        self.rivals: dict[Key, Actor] = {}  # who was last seen to undo each setting
        self.damage: list[str] = []  # what was wrong with the parts that were dropped on reading

    def of_kind(self, kind: str) -> Iterator[tuple[Key, Entry]]:
        return ((key, entry) for key, entry in self.entries.items() if key.kind == kind)

    def has_applied(self, digest: str) -> bool:
        """The mark outlasts a reboot, which is how a driver or its mode most often changes."""
        return self.header.validated.endswith(digest)

    def has_accepted(self, digest: str) -> bool:
        """Whether a pass has judged all of that config. Only a pass over GPUs judges theirs."""
        return self.has_applied(digest) and self.header.unfinished != digest

    def enter_boot(self, boot: str) -> None:
        if boot != self.header.boot:
            self.header = replace(self.header, boot=boot)
            self.entries = {k: e for k, e in self.entries.items() if e.boot in ("", boot)}
            self.lifted = {k: e for k, e in self.lifted.items() if e.boot in ("", boot)}
            self.cooling = {}
            self.gpu_nodes = {}
            self.kill_counters = {}
            lasting = {kind for kind, row in TABLE.items() if row.outlasts_reboot}
            self.applied = {kind: d for kind, d in self.applied.items() if kind in lasting}

    def dump(self) -> bytes:
        document = {
            "revision": REVISION,
            "header": to_json(self.header),
            "entries": _entries_json(self.entries),
            "cores": [to_json(core) for core in self.cores],
            "gpu_nodes": self.gpu_nodes,
            "gpu_addresses": self.gpu_addresses,
            "applied": self.applied,
            "failures": self.failures,
            "passes": {runner: to_json(stamp) for runner, stamp in self.passes.items()},
            "lanes": {name: to_json(lane) for name, lane in self.lanes.items()},
            "drifts": self.drifts,
            "last_drift": to_json(self.last_drift),
        }
        optional = {
            "rivals": {
                "/".join(k): to_json(v) for k, v in self.rivals.items() if k in self.entries
            },
            "figures": self.figures,
            "targets": self.targets,
            "kills": self.kills,
            "kill_counters": self.kill_counters,
            "lifted": _entries_json(self.lifted),
            "cooling": _entries_json(self.cooling),
            "rules": {
                kind: {name: to_json(rule) for name, rule in rules.items()}
                for kind, rules in self.rules.items()
            },
        }
        document |= {name: table for name, table in optional.items() if table}
        return dump_document(VERSION, document)

    @classmethod
    def parse(cls, data: bytes) -> "Ledger":
        """Drops the parts that are damaged. Raises ValueError if it is not a ledger at all."""
        document = parse_document(data, VERSION, LARGEST_BYTES)
        revise(document)
        ledger = cls()
        if "entries" not in document:
            ledger.damage.append("it has no entries")

        def part(name: str, data: object, build: Callable[[object], Part]) -> Part | None:
            try:
                _require_plain(name)
                return build(data)
            except ValueError as error:
                ledger.damage.append(f"{quoted(name)}: {error}")
                return None

        def whole(name: str, build: Callable[[object], Part], empty: Part) -> Part:
            return (part(name, document[name], build) if name in document else None) or empty

        def table(name: str, build: Callable[[object], Part]) -> dict[str, Part]:
            rows: dict[str, object] = whole(name, lambda data: expect(data, dict, "it"), {})
            built = ((key, part(key, row, build)) for key, row in rows.items())
            return {key: value for key, value in built if value is not None}

        def entries(name: str) -> dict[Key, Entry]:
            rows = table(name, partial(_record, Entry)).items()
            keyed = (part(key, key, partial(_keyed, entry)) or {} for key, entry in rows)
            return {key: entry for row in keyed for key, entry in row.items()}

        ledger.header = whole("header", partial(_record, Header), Header())
        ledger.entries, ledger.lifted = entries("entries"), entries("lifted")
        ledger.cooling = entries("cooling")
        ledger.rules = table("rules", _rules)
        ledger.cores = whole("cores", partial(_cores, ledger.header.present), ())
        ledger.gpu_nodes = table("gpu_nodes", lambda data: _place(expect(data, int, "it")))
        ledger.gpu_addresses = table("gpu_addresses", _text)
        ledger.applied = table("applied", _text)
        ledger.failures = table("failures", lambda data: expect(data, int, "it"))
        ledger.passes = table("passes", partial(_record, Stamp))
        ledger.lanes = table("lanes", partial(_record, LaneSummary))
        ledger.figures = table("figures", _figures)
        ledger.targets = whole("targets", _figures, {})
        ledger.drifts = table("drifts", _counts)
        ledger.kills = whole("kills", _counts, {})
        ledger.kill_counters = whole("kill_counters", _counts, {})
        ledger.last_drift = whole("last_drift", partial(from_json, Drift), Drift())
        if rivals := table("rivals", partial(_record, Actor)):
            ledger.rivals = {k: by for k in ledger.entries if (by := rivals.get("/".join(k)))}
        return ledger


def _entries_json(entries: Mapping[Key, Entry]) -> dict[str, object]:
    return {"/".join(key): to_json(entry) for key, entry in entries.items()}


def _rules(data: object) -> dict[str, Rule]:
    return {_text(name): _record(Rule, rule) for name, rule in expect(data, dict, "it").items()}


def _record(kind: type[Record], data: object) -> Record:
    record = from_json(kind, data)
    for value in vars(record).values():
        if isinstance(value, str) and not value.isprintable():
            raise ValueError(f"{quoted(value)} is not plain text")
    return record


def _keyed(entry: Entry, name: object) -> dict[Key, Entry]:
    parts = _text(name).split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise ValueError("it is not a kind, a setting and a target")
    key = Key(*parts)
    if key.kind in TENANT_KINDS:
        CpuSet.parse_or_empty(entry.settled)
        CpuSet.parse_or_empty(entry.found)
    elif key.kind in FOLLOWING_KINDS or key.kind == LOANS:
        for cpus in (entry.found, entry.wanted, entry.settled):
            CpuSet.parse_or_empty(cpus)
    elif max(map(len, (entry.found, entry.wanted, entry.settled))) > LONGEST_VALUE:
        raise ValueError("its value is too long")
    _require_plain(entry.cgroup)
    is_known = entry.pending in ("", *CAUSES)  # a later release may have more causes
    return {key: entry if is_known else replace(entry, pending=CONFIG)}


def _cores(present: CpuSet, data: object) -> tuple[Core, ...]:
    cores, free = [], present
    for item in expect(data, list, "it"):
        core = from_json(Core, item)
        if not core.cpus or not core.cpus <= free or core.kind not in (PERFORMANCE, EFFICIENCY):
            raise ValueError("they are not the cores of one machine")
        free -= core.cpus
        for number in (core.socket, core.node, core.l3):
            _place(number)
        cores.append(core)
    return tuple(cores)


def _place(number: int) -> int:
    if not NOWHERE <= number <= HIGHEST_NUMBER:
        raise ValueError(f"{number} is not the number of a node, a socket or a cache")
    return number


def _figures(data: object) -> Figures:
    return {
        _text(metric): {_text(name): _figure(n) for name, n in expect(row, dict, "it").items()}
        for metric, row in expect(data, dict, "it").items()
    }


def _figure(data: object) -> float:
    return float(expect(data, int, "it") if type(data) is int else expect(data, float, "it"))


def _counts(data: object) -> dict[str, int]:
    return {_text(lane): expect(n, int, "a count") for lane, n in expect(data, dict, "it").items()}


def _text(data: object) -> str:
    _require_plain(text := expect(data, str, "it"))
    return text


def _require_plain(name: str) -> None:
    if len(name) > LONGEST_NAME or not name.isprintable():
        raise ValueError(f"{quoted(name)} is not a name")
