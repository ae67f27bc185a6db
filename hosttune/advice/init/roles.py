"""What a container is for, going by its name, its labels and its image."""

import re
from dataclasses import dataclass
from glob import escape

from hosttune.advice.init.draft import CI, PROTECTED
from hosttune.config.model import ContainerRule
from hosttune.machine.ports import Container
from hosttune.tenants.matching import RuleIndex
from hosttune.tenants.runners import BUILDX, IMAGE_BUILDERS_HINT, OTHER_RUNNERS_HINT, RUNNERS

COMPOSE_PROJECT = "com.docker.compose.project"
COMPOSE_SERVICE = "com.docker.compose.service"


@dataclass(frozen=True)
class Role:
    lane: str
    description: str
    # A rule that matches the container's whole group, such as its compose project. Unlike a name,
    # it still holds when the container is replaced.
    group_rule: ContainerRule | None = None
    job_rules: tuple[ContainerRule, ...] = ()


# The rule for each kind of container that comes and goes, with the comment that init gives it.
SHORT_LIVED = {system.job_rule: system.description for system in (BUILDX, *RUNNERS)}
_SHORT_LIVED_INDEX = RuleIndex([rule] for rule in SHORT_LIVED)
_JOB_RULES_BY_HINT: dict[str, tuple[ContainerRule, ...]] = {
    **{system.runner_hint: (system.job_rule,) for system in RUNNERS},
    OTHER_RUNNERS_HINT: (),
}
_MODEL_SERVERS = r"\b(vllm|sglang|ollama|tritonserver|llama.cpp|text-generation-inference)\b"


def recognise(container: Container) -> Role | None:
    if matched := _SHORT_LIVED_INDEX.matching(container.name, container.image, container.labels):
        rule = [*SHORT_LIVED][matched[0]]
        return Role(CI, SHORT_LIVED[rule], rule)
    texts = (container.image, container.name, container.labels.get(COMPOSE_SERVICE, ""))

    def mentions(pattern: str) -> bool:
        return any(re.search(pattern, text.replace("_", "-"), re.IGNORECASE) for text in texts)

    group_rule = by_project(container)
    for pattern, jobs in _JOB_RULES_BY_HINT.items():
        if mentions(pattern):
            return Role(CI, "a CI runner", group_rule, (*jobs, BUILDX.job_rule))
    if mentions(IMAGE_BUILDERS_HINT):
        return Role(CI, "an image builder", group_rule)
    if container.gpus or container.legacy_gpu:
        return Role(PROTECTED, "uses a GPU", group_rule)
    if mentions(_MODEL_SERVERS):
        return Role(PROTECTED, "a model server", group_rule)
    return Role(PROTECTED, "part of a compose project", group_rule) if group_rule else None


def role_of_unit(name: str) -> Role | None:
    return recognise(Container(name=name.rpartition(".")[0]))


def by_project(container: Container) -> ContainerRule | None:
    project = container.labels.get(COMPOSE_PROJECT)
    return ContainerRule("label", escape(project), COMPOSE_PROJECT) if project else None


def by_name(container: Container) -> ContainerRule:
    """A rule for this container's name. A wildcard stands for any character that a rule forbids."""
    return ContainerRule("name", re.sub(r"[^A-Za-z0-9_.*?!\[\]-]", "?", escape(container.name)))
