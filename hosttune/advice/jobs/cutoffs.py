"""When a forge stops a job, whatever limit the job's file states."""

import re
from dataclasses import dataclass
from functools import lru_cache

from hosttune.advice.jobs.pages import Row


@dataclass(frozen=True)
class Cutoff:
    minutes: int
    runner: str
    late_seconds: int = 10 * 60  # A job that ignores the request to stop is killed later.
    settings: str = ""  # what moves it, if the owner can

    @property
    def seconds(self) -> int:
        return self.minutes * 60


GITHUB_HOSTED = Cutoff(360, "a GitHub-hosted runner")
GITHUB_SLIM = Cutoff(15, "GitHub's ubuntu-slim runner")
GITHUB_SELF_HOSTED = Cutoff(5 * 24 * 60, "a self-hosted runner of GitHub")
# A label of the owner's choice can name either kind.
GITHUB_UNKNOWN = Cutoff(GITHUB_SELF_HOSTED.minutes, "any runner of GitHub")
GITLAB_HOSTED = Cutoff(180, "a runner hosted by GitLab.com")
FORGEJO = Cutoff(
    180,
    "Forgejo or Gitea",
    late_seconds=31 * 60,  # The server looks for endless tasks every half hour.
    settings="the runner's `runner.timeout` and the server's `ENDLESS_TASK_TIMEOUT`",
)

_HOSTED_LABEL = re.compile(r"(?:ubuntu|windows|macos)-(?:latest|[0-9])[\w.-]*")
_HOSTED_GROUPS = ("GitHub Actions", "Default Larger Runners")


@lru_cache(maxsize=256)  # It is asked for each run.
def of_github_labels(*written: str) -> Cutoff:
    labels = [label.lower() for label in written]
    if "self-hosted" in labels:
        return GITHUB_SELF_HOSTED
    if labels == ["ubuntu-slim"]:
        return GITHUB_SLIM
    is_hosted = len(labels) == 1 and _HOSTED_LABEL.fullmatch(labels[0])
    return GITHUB_HOSTED if is_hosted else GITHUB_UNKNOWN


def of_listed_job(row: Row) -> Cutoff | None:
    """None where the row does not show its forge."""
    if isinstance(runner := row.get("runner"), dict):
        is_hosted = "runners-manager.gitlab.com" in str(runner.get("description"))
        return GITLAB_HOSTED if is_hosted else None
    labels = row.get("labels")
    is_named_hosted = str(row.get("runner_name")).startswith("GitHub Actions")
    if is_named_hosted or row.get("runner_group_name") in _HOSTED_GROUPS:
        return GITHUB_SLIM if labels == ["ubuntu-slim"] else GITHUB_HOSTED
    # Gitea lists labels such as ubuntu-latest too, but neither of these fields.
    if isinstance(labels, list) and ("runner_group_name" in row or "workflow_name" in row):
        return of_github_labels(*map(str, labels))
    return GITHUB_UNKNOWN if "databaseId" in row else None  # `gh run view` names no runner.
