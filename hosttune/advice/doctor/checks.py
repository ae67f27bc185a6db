"""The checks, by the ids that scripts rely on, and a run of them all."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from hosttune.advice.doctor import (
    affinity,
    caps,
    crowding,
    drop_ins,
    gpus,
    installation,
    jobs,
    journals,
    lanes,
    pinning,
    rivals,
    runners,
    schedule,
    shield,
    targets,
    writers,
)
from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, Note, Skipped
from hosttune.errors import Incomplete, listed

PASSED, FOUND, SKIPPED, UNREAD = "passed", "found", "skipped", "unread"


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
    "lost-rule": lanes.lost_rule,
    "isolated-cpus": lanes.isolated_cpus,
    "cap-cannot-bind": caps.cap_cannot_bind,
    "target-held": targets.target_held,
    "shared-journal": journals.shared_journal,
    "strangers": shield.strangers_on_lanes,
    "own-pin": shield.own_pins,
    "other-manager": shield.other_managers,
    "fight": writers.fight,
    "rival-daemon": rivals.rival_daemon,
    "rival-unit": jobs.rival_unit,
    "rival-cron": jobs.rival_cron,
    "runner-containers": runners.runner_containers,
    "runner-jobs": runners.runner_jobs,
    "oversubscribed": crowding.oversubscribed,
    "floating": crowding.floating,
    "legacy-gpu": gpus.legacy_gpu,
    "persistence-off": gpus.persistence_off,
    "gpu-numa": gpus.gpu_numa,
}


@dataclass(frozen=True)
class Result:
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
    if not finding.reloads or not (at_risk := gpus.cut_off_by_reload(exam)):
        return finding
    names = listed(at_risk)
    caution = f"this reloads systemd, so restart {names} afterwards (see legacy-gpu)"
    return replace(finding, fix=f"{finding.fix}; {caution}")
