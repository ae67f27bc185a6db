"""Lanes on CPUs that the scheduler leaves alone."""

from hosttune.doctor.exam import Exam
from hosttune.findings import Answers, Finding, edit


def isolated_cpus(exam: Exam) -> Answers:
    for lane in exam.lanes:
        isolated = lane.cpus & exam.topology.isolated
        if isolated and len(lane.cpus) > 1:  # one CPU needs no balancing
            yield Finding(
                lane.name,
                f"CPUs {isolated} of lane {lane.name} are set apart by isolcpus",
                "the scheduler does not spread work over them, so a tenant's threads pile up on "
                "one CPU while the others idle",
                "take them out of the lane, or remove isolcpus= from the kernel's command line",
                edit(exam.config_path),
            )
