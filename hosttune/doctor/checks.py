"""The checks, by the ids that scripts rely on, and a run of them all."""

from collections.abc import Callable
from typing import NamedTuple

from hosttune.doctor import (
    affinity,
    crowding,
    drop_ins,
    installation,
    isolation,
    jobs,
    pinning,
    rivals,
    runners,
    schedule,
    writers,
)
from hosttune.doctor.exam import Exam
from hosttune.errors import Incomplete, listed
from hosttune.findings import Answers, Finding, Note, Skipped
from hosttune.kinds import ALL_KINDS, LANE_KINDS, load_all
from hosttune.settings.gpus.checks import cut_off_by_reload

PASSED, FOUND, SKIPPED, UNREAD = "passed", "found", "skipped", "unread"


def _checks_of(kinds: frozenset[str]) -> dict[str, Callable[[Exam], Answers]]:
    return {name: check for kind in load_all(kinds) for name, check in kind.checks().items()}


CHECKS: dict[str, Callable[[Exam], Answers]] = {
    "timer-running": schedule.timer_running,
    "timer-enabled": schedule.timer_enabled,
    "pass-recent": schedule.pass_recent,
    "pass-succeeded": schedule.pass_succeeded,
    "units-current": installation.units_current,
    "config-owner": installation.config_owner,
    "write-events": writers.write_events,
    "cgroup-v2": pinning.cgroup_v2,
    "docker-driver": pinning.docker_driver,
    "parent-slice": pinning.parent_slice,
    "narrow-affinity": affinity.narrow_affinity,
    "masking-drop-in": drop_ins.masking_drop_in,
    "isolated-cpus": isolation.isolated_cpus,
    **_checks_of(LANE_KINDS),
    "fight": writers.fight,
    "rival-daemon": rivals.rival_daemon,
    "rival-unit": jobs.rival_unit,
    "rival-cron": jobs.rival_cron,
    "runner-containers": runners.runner_containers,
    "runner-jobs": runners.runner_jobs,
    "oversubscribed": crowding.oversubscribed,
    "floating": crowding.floating,
    **_checks_of(ALL_KINDS - LANE_KINDS),
}


class Result(NamedTuple):
    check: str
    findings: list[Finding]
    errors: list[str]
    skipped: str  # why the check was skipped, or empty
    notes: list[str]

    @property
    def status(self) -> str:
        if self.findings:
            return FOUND
        if self.errors:
            return UNREAD
        return SKIPPED if self.skipped else PASSED


def run_checks(exam: Exam) -> list[Result]:
    return [_run(exam, check) for check in CHECKS]


def _run(exam: Exam, check: str) -> Result:
    answers: list[Finding | Note | Incomplete] = []
    skipped = ""
    try:
        answers.extend(CHECKS[check](exam))
    except Incomplete as error:
        answers.append(error)
    except Skipped as reason:
        skipped = str(reason)
    findings = [_with_caution(exam, each) for each in answers if isinstance(each, Finding)]
    errors = [str(p) for each in answers if isinstance(each, Incomplete) for p in each.problems]
    notes = [each.text for each in answers if isinstance(each, Note)]
    return Result(check, [*dict.fromkeys(findings)], [*dict.fromkeys(errors)], skipped, notes)


def _with_caution(exam: Exam, finding: Finding) -> Finding:
    """Following one piece of advice must not cause the harm that another warns of."""
    if not finding.reloads or not (at_risk := cut_off_by_reload(exam)):
        return finding
    names = listed(at_risk)
    caution = f"this reloads systemd, so restart {names} afterwards (see legacy-gpu)"
    return finding._replace(fix=f"{finding.fix}; {caution}")
