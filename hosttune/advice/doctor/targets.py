"""Is `keep_below` being held, and `lend` watched?"""

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding
from hosttune.kinds import ALL_KINDS
from hosttune.passes.holding import unheld
from hosttune.passes.pause import active_pauses, released_kinds


def target_held(exam: Exam) -> Answers:
    kinds = ALL_KINDS - released_kinds(active_pauses(exam.machine))
    for problem in unheld(exam.machine, exam.inputs, kinds):
        subject, why = "keep_below", "the host can run hotter, or draw more, than the config allows"
        if exam.inputs.config.lends and not exam.inputs.config.slowing:
            subject, why = "lend", "the borrower waits while cores are idle"
        yield Finding(subject, problem.what, why, problem.fix, "hosttune status")
