"""Is `keep_below` being held?"""

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding
from hosttune.kinds import ALL_KINDS
from hosttune.passes.holding import unheld
from hosttune.passes.pause import active_pauses, released_kinds


def target_held(exam: Exam) -> Answers:
    kinds = ALL_KINDS - released_kinds(active_pauses(exam.machine))
    for problem in unheld(exam.machine, exam.inputs, kinds):
        why = "the host can run hotter, or draw more, than the config allows"
        yield Finding("keep_below", problem.what, why, problem.fix, "hosttune status")
