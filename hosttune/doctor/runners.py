"""CI runners. Their jobs are containers beside them, so pinning a runner pins none of its work."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hosttune.doctor.exam import Exam
from hosttune.doctor.findings import Answers, Finding, edit
from hosttune.errors import Incomplete, listed
from hosttune.ledger import CONTAINERS
from hosttune.machine.ports import Container
from hosttune.machine.processes import Process


class Family(NamedTuple):
    """The containers that one kind of runner or builder starts."""

    name: str
    pattern: str  # of their names
    rule: str  # that takes them all
    sample: str
    programs: tuple[str, ...] = ()
    runner: str = ""  # a pattern for the name or the image of the runner's own container
    option: str = ""  # that starts them in a slice
    labels: Mapping[str, str] = {}


_ACT_OPTION = "`--cgroup-parent={slice}` in the runner's container.options"
GITLAB = Family(
    "GitLab jobs",
    r"runner-.*-project-\d+-concurrent-\d+",
    "runner-*-project-*",
    "runner-abcdefgh-project-1-concurrent-0-0123456789abcdef-build",
    ("gitlab-runner",),
    r"gitlab[-_]runner(?!-helper)",
    '`cgroup_parent = "{slice}"` under [runners.docker]',
    {"com.gitlab.gitlab-runner.managed": "true", "com.gitlab.gitlab-runner.job.id": "1"},
)
FAMILIES = (
    Family(
        "Forgejo jobs",
        "FORGEJO-ACTIONS-",
        "FORGEJO-ACTIONS-*",
        "FORGEJO-ACTIONS-TASK-1_WORKFLOW-0123abcd_JOB-job",
        ("forgejo-runner",),
        r"forgejo[-_/]runner",
        _ACT_OPTION,
    ),
    Family(
        "Gitea jobs",
        "GITEA-ACTIONS-",
        "GITEA-ACTIONS-*",
        "GITEA-ACTIONS-TASK-1_WORKFLOW-ci_JOB-job",
        ("act_runner", "gitea-runner"),
        r"(?<![a-z])act[-_]runner|gitea[-_/]runner",
        _ACT_OPTION,
    ),
    GITLAB,
    # buildx ignores cgroup-parent under the systemd cgroup driver.
    Family("buildx builders", "buildx_buildkit_", "buildx_buildkit_*", ""),
)

_DEFAULT_PARENT = "/system.slice"
_WHY = "they are the heavy work, and it runs on every CPU: uncapped, and beside every other tenant"
_PARENT = re.compile(r"""cgroup[-_]parent["']?[ \t]*[= ][ \t]*["']?([\w./-]+)""", re.IGNORECASE)
_IMAGE = re.compile(r"""(?:docker://|\bimage[ \t]*=[ \t]*["'])([^\s"',\]]+)""")
_LABEL = re.compile(r"""--label[= ]["']?([\w.-]+)=([^\s"']*)""")
_OTHER_ENGINE = re.compile(
    r"""host["']?[ \t]*[:=][ \t]*["']?(?:tcp|ssh|unix://\S*/run/user)""", re.I
)


def family_of(container: Container) -> Family | None:
    return next((family for family in FAMILIES if re.match(family.pattern, container.name)), None)


def runner_containers(exam: Exam) -> Answers:
    yield from exam.require_engine()
    for family in FAMILIES if exam.lanes else ():
        if names := _strays(exam, family):
            yield _in_no_lane(exam, family, f"{family.name} are in no lane: {listed(names)}")


def runner_jobs(exam: Exam) -> Answers:
    """Between builds there is no job container to look at."""
    exam.require_host()
    yield from exam.require_engine()
    for family in FAMILIES if exam.lanes else ():
        if not family.programs or _strays(exam, family) or _has_placed_job(exam, family):
            continue
        for runner, process in _runners(exam, family):
            try:
                settings = _settings(exam, family, process) if process else ""
            except Incomplete as error:
                yield error
                continue
            if _starts_containers_here(family, settings) and not _is_placed(exam, family, settings):
                saw = f"{runner} is running, and no lane would take its {family.name}"
                yield _in_no_lane(exam, family, saw)


def _strays(exam: Exam, family: Family) -> list[str]:
    """A builder that is stopped starts again at the next build; a job that has ended does not."""
    return [
        container.name
        for container in exam.engine.containers
        if family_of(container) is family
        and (container.running or not family.programs)
        and not exam.lanes_of(container)
        and not exam.lane_around(container.cgroup or _DEFAULT_PARENT)
    ]


def _has_placed_job(exam: Exam, family: Family) -> bool:
    names = [c.name for c in exam.engine.containers if exam.lanes_of(c)]
    current = exam.layout.digest
    names += (k.target for k, entry in exam.ledger.of_kind(CONTAINERS) if entry.layout == current)
    return any(re.match(family.pattern, name) for name in names)


def _runners(exam: Exam, family: Family) -> Iterator[tuple[str, Process | None]]:
    processes = [
        process
        for process in exam.processes.named(*family.programs)
        if {"daemon", "run"} & {*process.arguments}
    ]
    engines = [process.cgroup for process in exam.processes.named("dockerd")]
    for process in processes:
        home = next((c for c in exam.running if process.cgroup.startswith(c.cgroup)), None)
        unit = process.cgroup.rpartition("/")[2]
        if not home:
            yield unit if unit.endswith(".service") else family.programs[0], process
        # With an engine in its own container, its jobs run wherever it does.
        elif not any(cgroup.startswith(home.cgroup) for cgroup in engines):
            yield home.name, process
    for container in () if processes else exam.running:
        if not family_of(container) and re.search(
            family.runner, f"{container.name} {container.image}"
        ):
            yield container.name, None
            return


def _settings(exam: Exam, family: Family, process: Process) -> str:
    """Its config, registration and environment. They hold tokens: nothing from here is shown."""
    environment = exam.processes.environment(process)
    named = re.search(r"\0(?:-c|--config)[=\0]([^\0]+)", "\0".join(["", *process.arguments]))
    config = named[1] if named else environment.get("CONFIG_FILE")
    paths = (
        [config or "/etc/gitlab-runner/config.toml"] if family is GITLAB else [config, ".runner"]
    )
    texts = [exam.host.read(process.path(path)) or "" for path in paths if path]
    texts += (f"{name}={value}" for name, value in environment.items() if "DOCKER_" in name)
    return re.sub(r"(?m)(?:^|\s)#.*", "", "\n".join(texts))


def _starts_containers_here(family: Family, settings: str) -> bool:
    if _OTHER_ENGINE.search(settings):
        return False
    if family is GITLAB:
        executors = re.findall(r"""executor[ \t]*=[ \t]*["']([\w+-]+)""", settings)
        return not executors or "docker" in executors
    return "docker://" in settings or not re.search(r"\w:(?:host|lxc)\b", settings)


def _is_placed(exam: Exam, family: Family, settings: str) -> bool:
    labels = {**family.labels, **dict(_LABEL.findall(settings))}
    return bool(
        any(exam.matcher.lane_by_parent(parent) for parent in _PARENT.findall(settings))
        or exam.lane_around(_DEFAULT_PARENT)
        or all(
            exam.matcher.lanes_of(family.sample, image, labels)
            for image in _IMAGE.findall(settings) or [""]
        )
    )


def _in_no_lane(exam: Exam, family: Family, saw: str) -> Finding:
    fix = f'add "{family.rule}" to a lane\'s `containers`'
    if family.option:
        fix += f", and for short jobs put {family.option.format(slice='hosttune-LANE.slice')}"
    return Finding(family.name, saw, _WHY, fix, edit(exam.config_path))
