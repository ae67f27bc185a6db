"""Checks that CI jobs land in a lane. Pinning a runner does not pin the containers it starts."""

import re
from collections.abc import Iterator, Mapping

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, edit
from hosttune.errors import Incomplete, listed
from hosttune.kinds import CONTAINERS
from hosttune.machine import cgroups
from hosttune.machine.ports import Container
from hosttune.machine.processes import Process
from hosttune.tenants.runners import BUILDX, GITLAB, RUNNERS, CiSystem, JobNames, Service

# Only a system whose containers have telling names can be checked.
_CHECKED = [(system, system.job_names) for system in (*RUNNERS, BUILDX) if system.job_names]

_DEFAULT_PARENT = cgroups.slice_cgroup(cgroups.DEFAULT_SLICE)
_WHY = "they are the heavy work, and it runs on every CPU: uncapped, and beside every other tenant"
_PARENT = re.compile(r"""cgroup[-_]parent["']?[ \t]*[= ][ \t]*["']?([\w./-]+)""", re.IGNORECASE)
_IMAGE = re.compile(r"""(?:docker://|\bimage[ \t]*=[ \t]*["'])([^\s"',\]]+)""")
_LABEL = re.compile(r"""--label[= ]["']?([\w.-]+)=([^\s"']*)""")
_OTHER_DOCKER = re.compile(
    r"""host["']?[ \t]*[:=][ \t]*["']?(?:tcp|ssh|unix://\S*/run/user)""", re.I
)


def started_by(container: Container) -> CiSystem | None:
    """The runner or builder that started this container, going by the container's name."""
    return next(
        (system for system, jobs in _CHECKED if re.match(jobs.pattern, container.name)), None
    )


def runner_containers(exam: Exam) -> Answers:
    yield from exam.require_engine()
    for system, jobs in _CHECKED if exam.lanes else ():
        if names := _jobs_in_no_lane(exam, system):
            yield _finding(
                exam, jobs, system.service, f"{jobs.title} are in no lane: {listed(names)}"
            )


def runner_jobs(exam: Exam) -> Answers:
    """Between builds no job exists, so this predicts the next job's lane from the runner."""
    exam.require_host()
    yield from exam.require_engine()
    for system, jobs in _CHECKED if exam.lanes else ():
        if not system.service or _jobs_in_no_lane(exam, system) or _has_placed_job(exam, jobs):
            continue
        for runner, process in _runners(exam, system.service):
            try:
                settings = _settings(exam, system, process) if process else ""
            except Incomplete as error:
                yield error
                continue
            if _starts_containers_here(system, settings) and not _would_place_job(
                exam, jobs.example, system.job_labels, settings
            ):
                saw = f"{runner} is running, and no lane would take its {jobs.title}"
                yield _finding(exam, jobs, system.service, saw)


def _jobs_in_no_lane(exam: Exam, system: CiSystem) -> list[str]:
    """A stopped builder counts, since the next build starts it again. A finished job does not."""
    return [
        container.name
        for container in exam.engine.containers
        if started_by(container) is system
        and (container.running or not system.service)
        and not exam.lanes_of(container)
        and not exam.lane_around(container.cgroup or _DEFAULT_PARENT)
    ]


def _has_placed_job(exam: Exam, jobs: JobNames) -> bool:
    names = [c.name for c in exam.engine.containers if exam.lanes_of(c)]
    current = exam.layout.digest
    names += (k.target for k, entry in exam.ledger.of_kind(CONTAINERS) if entry.layout == current)
    return any(re.match(jobs.pattern, name) for name in names)


def _runners(exam: Exam, service: Service) -> Iterator[tuple[str, Process | None]]:
    """The name of each running copy, with its process where that can be seen."""
    processes = [
        process
        for process in exam.processes.named(*service.programs)
        if {"daemon", "run"} & {*process.arguments}
    ]
    docker_cgroups = [process.cgroup for process in exam.processes.named("dockerd")]
    for process in processes:
        home = next((c for c in exam.running if process.cgroup.startswith(c.cgroup)), None)
        unit = process.cgroup.rpartition("/")[2]
        if not home:
            yield unit if unit.endswith(".service") else service.programs[0], process
        # A runner with Docker inside its own container needs no rule: its jobs share its pin.
        elif not any(cgroup.startswith(home.cgroup) for cgroup in docker_cgroups):
            yield home.name, process
    for container in () if processes else exam.running:
        if not started_by(container) and re.search(
            service.container_pattern, f"{container.name} {container.image}"
        ):
            yield container.name, None
            return


def _settings(exam: Exam, system: CiSystem, process: Process) -> str:
    """The runner's config, registration and environment. Never print them: they hold tokens."""
    environment = exam.processes.environment(process)
    named = re.search(r"\0(?:-c|--config)[=\0]([^\0]+)", "\0".join(["", *process.arguments]))
    config = named[1] if named else environment.get("CONFIG_FILE")
    paths = (
        [config or "/etc/gitlab-runner/config.toml"] if system is GITLAB else [config, ".runner"]
    )
    texts = [exam.host.read(process.path(path)) or "" for path in paths if path]
    texts += (f"{name}={value}" for name, value in environment.items() if "DOCKER_" in name)
    return re.sub(r"(?m)(?:^|\s)#.*", "", "\n".join(texts))


def _starts_containers_here(system: CiSystem, settings: str) -> bool:
    if _OTHER_DOCKER.search(settings):
        return False
    if system is GITLAB:
        executors = re.findall(r"""executor[ \t]*=[ \t]*["']([\w+-]+)""", settings)
        return not executors or "docker" in executors
    return "docker://" in settings or not re.search(r"\w:(?:host|lxc)\b", settings)


def _would_place_job(exam: Exam, name: str, labels: Mapping[str, str], settings: str) -> bool:
    labels = {**labels, **dict(_LABEL.findall(settings))}
    return bool(
        any(exam.matcher.lane_by_parent(parent) for parent in _PARENT.findall(settings))
        or exam.lane_around(_DEFAULT_PARENT)
        or all(
            exam.matcher.lanes_of(name, image, labels) for image in _IMAGE.findall(settings) or [""]
        )
    )


def _finding(exam: Exam, jobs: JobNames, service: Service | None, saw: str) -> Finding:
    fix = f'add "{jobs.glob}" to a lane\'s `containers`'
    if service:
        option = service.slice_option.format(slice="hosttune-LANE.slice")
        fix += f", and for short jobs put {option}"
    return Finding(jobs.title, saw, _WHY, fix, edit(exam.config_path))
