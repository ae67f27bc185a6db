"""Do passes run, and do they succeed?"""

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, Skipped, sudo, systemctl
from hosttune.advice.doctor.own_commands import own_command
from hosttune.errors import Exit, Incomplete
from hosttune.install.unit_files import SERVICE, TIMER
from hosttune.kinds import ALL_KINDS
from hosttune.ledger import Stamp
from hosttune.machine.ports import LEDGER_PATH, read_text
from hosttune.passes.pause import active_pauses, released_kinds, skipped_kinds
from hosttune.passes.request import APPLY
from hosttune.quantities import format_duration
from hosttune.tenants.containers import TIMER_SECONDS

# One run may be missed, and the next may take its whole timeout.
RECENT_SECONDS = 3 * TIMER_SECONDS

_NO_HEALING = "without it, a cap or a GPU limit that something undoes can stay undone"
_JOURNAL = sudo("journalctl", "--unit", SERVICE, "--lines", "20")


def timer_running(exam: Exam) -> Answers:
    exam.require_systemd()
    finding = _timer_fault(exam)
    if finding and exam.is_live:
        finding = _timer_fault(exam)  # a run may have ended between the two units' answers
    if finding:
        yield finding


def _timer_fault(exam: Exam) -> Finding | None:
    timer, service = exam.machine.units.show([TIMER, SERVICE]).values()

    def fault(saw: str, fix: str, command: str, reloads: bool = False) -> Finding:
        return Finding(TIMER, f"{TIMER} {saw}", _NO_HEALING, fix, command, reloads)

    install = own_command(exam, "install")
    if timer.load_state == "not-found":
        return fault("is not installed", "install the units", install)
    if timer.load_state == "masked":
        return fault("is masked", "unmask it", f"{systemctl('unmask', TIMER)} && {install}", True)
    if timer.load_state != "loaded":
        return fault(f"does not load ({timer.load_state})", "install it again", install)
    if timer.active_state != "active":
        return fault(f"is {timer.active_state}", "start it", systemctl("start", TIMER))
    # A timer has no next run while its service is running.
    if timer.next_run or service.active_state in ("activating", "deactivating"):
        return None
    if service.active_state == "active":
        return fault(
            f"has no next run, because {SERVICE} stays active",
            "remove RemainAfterExit= from the service, and stop it",
            f"{systemctl('edit', SERVICE)} && {systemctl('stop', SERVICE)}",
            True,
        )
    if exam.is_live and exam.host.states([TIMER])[TIMER].counts_down:
        return None
    return fault(
        "has no next run",
        "drop the changes to its schedule, and restart it",
        f"{systemctl('revert', TIMER)} && {systemctl('restart', TIMER)}",
        True,
    )


def timer_enabled(exam: Exam) -> Answers:
    if not exam.sources.fragment(TIMER):
        raise Skipped("the timer is not installed")
    if not exam.host.states([TIMER])[TIMER].enabled:
        yield Finding(
            TIMER,
            f"{TIMER} is not enabled",
            "it will not start at the next boot",
            "enable it (with --root=/, systemd is not reloaded)",
            systemctl("enable --root=/", TIMER),
        )


def pass_recent(exam: Exam) -> Answers:
    if not exam.is_live:
        raise Skipped("a recording does not say when it was made")
    passes = _passes(exam)
    has_timer = exam.machine.units.available
    stamp = passes.get(APPLY) if has_timer else max(passes.values(), default=None)
    age = exam.machine.clock.now() - stamp.time if stamp else 0.0
    uptime = read_text(exam.files, "/proc/uptime").partition(".")[0]
    has_just_booted = uptime.isdecimal() and int(uptime) < min(age, TIMER_SECONDS)
    if stamp and (age <= RECENT_SECONDS or has_just_booted):
        return
    runner = "`hosttune apply`" if has_timer else "hosttune"
    yield Finding(
        "last pass",
        f"{runner} last finished a pass {format_duration(age)} ago"
        if stamp
        else f"{runner} has never finished a pass",
        f"one is due every {format_duration(TIMER_SECONDS)}, and until then drift can stay",
        "run one, and see why the timer's do not finish"
        if has_timer
        else "run one, and start `hosttune daemon` from this host's init",
        own_command(exam, "apply") + (f"; {_JOURNAL}" if has_timer else ""),
    )


def pass_succeeded(exam: Exam) -> Answers:
    stamp = max(_passes(exam).values(), default=None)
    units = exam.machine.units
    why = "part of the config, or all of it, is not in force"
    if stamp and stamp.exit_code:
        failed = ", ".join(sorted(kind for kind, count in exam.ledger.failures.items() if count))
        how = "refused the config" if stamp.exit_code == Exit.REFUSED else "was incomplete"
        where = f" ({failed})" if failed and stamp.exit_code != Exit.REFUSED else ""
        fix = "run a pass, which says what is wrong"
        yield Finding(
            "last pass", f"the last pass {how}{where}", why, fix, own_command(exam, APPLY)
        )
    elif units.available and units.show([SERVICE])[SERVICE].active_state == "failed":
        # A crash or a timeout leaves no stamp.
        command = f"{_JOURNAL}; {systemctl('start', SERVICE)}"
        fix = "read why, and run it again"
        yield Finding(SERVICE, f"the last run of {SERVICE} failed", why, fix, command)
    elif not stamp:
        raise Skipped("no pass has run")


def _passes(exam: Exam) -> dict[str, Stamp]:
    pauses = active_pauses(exam.machine)
    for pause in pauses:
        if pause.damage:
            raise Incomplete(pause.damage)
    if skipped_kinds(pauses) | released_kinds(pauses) >= ALL_KINDS:
        raise Skipped(pauses[0].describe(exam.machine.clock.now()))
    if exam.store.warning:
        fix = "the next pass starts a new one"
        raise Incomplete(f"the ledger {LEDGER_PATH} is lost or damaged", fix)
    return exam.ledger.passes
