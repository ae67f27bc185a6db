"""The CI runners and image builders that hosttune knows, and the containers that each starts.

A runner asks the engine for a new container for each job. The job therefore runs beside the
runner and not inside it, and needs a rule of its own to land in a lane.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hosttune.config.model import ContainerRule


@dataclass(frozen=True)
class JobNames:
    """How the containers of one system are named, for the systems whose names can be relied on."""

    title: str  # what a finding calls these containers
    pattern: str  # a regular expression for the start of each name
    glob: str  # a name rule that matches them all
    example: str = ""  # a typical name, to try the rules on while no job runs


@dataclass(frozen=True)
class Service:
    """The runner itself, which stays up between jobs."""

    programs: tuple[str, ...]
    container_pattern: str  # a regular expression for its own container's name or image
    slice_option: str  # the setting that makes it start its jobs in a slice


@dataclass(frozen=True)
class CiSystem:
    description: str  # what the comment beside `job_rule` calls its containers
    job_rule: ContainerRule  # the most exact rule for the containers that it starts
    # A loose regular expression for the runner's name or image, good enough to suggest a lane.
    # The word "runner" alone would be too loose, since docker-model-runner serves models.
    runner_hint: str = ""
    job_names: JobNames | None = None
    job_labels: Mapping[str, str] = field(default_factory=dict)  # the labels of a typical job
    service: Service | None = None


def _like_act(
    product: str, example: str, hint: str, programs: tuple[str, ...], container_pattern: str
) -> CiSystem:
    """Forgejo's runner is a fork of Gitea's, so both name and configure their jobs alike."""
    prefix = f"{product.upper()}-ACTIONS-"
    option = "`--cgroup-parent={slice}` in the runner's container.options"
    return CiSystem(
        description=f"{product}'s jobs",
        job_rule=ContainerRule("name", f"{prefix}*"),
        runner_hint=hint,
        job_names=JobNames(f"{product} jobs", prefix, f"{prefix}*", prefix + example),
        service=Service(programs, container_pattern, option),
    )


FORGEJO = _like_act(
    "Forgejo",
    example="TASK-1_WORKFLOW-0123abcd_JOB-job",
    hint=r"forgejo.runner",
    programs=("forgejo-runner",),
    container_pattern=r"forgejo[-_/]runner",
)
GITEA = _like_act(
    "Gitea",
    example="TASK-1_WORKFLOW-ci_JOB-job",
    hint=r"\bact.runner|gitea.(act.)?runner",
    programs=("act_runner", "gitea-runner"),
    container_pattern=r"(?<![a-z])act[-_]runner|gitea[-_/]runner",
)
_GITLAB_LABEL = "com.gitlab.gitlab-runner.managed"
GITLAB = CiSystem(
    description="GitLab's jobs",
    job_rule=ContainerRule("label", "true", _GITLAB_LABEL),
    runner_hint=r"gitlab.runner",
    job_names=JobNames(
        title="GitLab jobs",
        pattern=r"runner-.*-project-\d+-concurrent-\d+",
        glob="runner-*-project-*",
        example="runner-abcdefgh-project-1-concurrent-0-0123456789abcdef-build",
    ),
    job_labels={_GITLAB_LABEL: "true", "com.gitlab.gitlab-runner.job.id": "1"},
    service=Service(
        programs=("gitlab-runner",),
        container_pattern=r"gitlab[-_]runner(?!-helper)",
        slice_option='`cgroup_parent = "{slice}"` under [runners.docker]',
    ),
)
WOODPECKER = CiSystem(
    "Woodpecker's steps", ContainerRule("label", "*", "wp_uuid"), r"woodpecker.agent"
)
DRONE = CiSystem("Drone's steps", ContainerRule("label", "true", "io.drone"), r"drone.runner")
# No option starts a builder in a slice: buildx ignores cgroup-parent under the systemd driver.
BUILDX = CiSystem(
    description="buildx builders",
    job_rule=ContainerRule("name", "buildx_buildkit_*"),
    job_names=JobNames("buildx builders", "buildx_buildkit_", "buildx_buildkit_*"),
)

RUNNERS = (FORGEJO, GITEA, GITLAB, WOODPECKER, DRONE)
# These runners can be recognised, but no rule describes the containers of their jobs.
OTHER_RUNNERS_HINT = (
    r"(github|actions|\bgha?|\bci).runner|^runner(.?\d+)?$|buildkite.agent|jenkins.*agent"
)
IMAGE_BUILDERS_HINT = r"\bbuildkitd?\b|\bkaniko\b|\bbuildah\b|\bdind\b"
