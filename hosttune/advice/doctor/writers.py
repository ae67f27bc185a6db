"""Who keeps undoing a setting, and can the daemon hear them?"""

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, Note, Skipped, sudo
from hosttune.daemon.loop import PERIOD_SECONDS
from hosttune.engine import fights, outside_writes
from hosttune.machine.writers import FOR_ANOTHER


def write_events(exam: Exam) -> Answers:
    if fault := outside_writes.load(exam.machine).fault:
        polls = f"the daemon only polls, every {PERIOD_SECONDS} s, and names no writer"
        yield Note(f"{polls}, since {fault}")
        raise Skipped("the daemon cannot use fanotify")


def fight(exam: Exam) -> Answers:
    for each in fights.under_way(exam.ledger, exam.machine.clock.now()):
        by = each.by
        if by and by.unit and by.note != FOR_ANOTHER:
            fix, command = "stop it from writing", sudo("systemctl", "status", "--", by.unit)
        else:
            fix = "find the program behind it, and stop it from writing"
            command = sudo("hosttune", "lint", "/etc/systemd/system", "/etc/cron.d")
        yield Finding(each.subject, str(each), "it is wrong part of the time", fix, command)
