"""A rule of an exclusive lane that once matched, and now does not, is named."""

import pytest

from hosttune.passes.metrics import METRICS_PATH
from tests.fast.box import REFERENCE, SHIPPED

RULE = "label: com.docker.compose.project=prod"


def redeploy(box):
    """compose names the project, its containers and its images after the folder."""
    for service, image in (("api", "release2-api"), ("db", "postgres:17")):
        box.remove(f"prod-{service}-1")
        labels = {"com.docker.compose.project": "release2", "com.docker.compose.service": service}
        box.start(f"release2-{service}-1", image, labels)
    return box.apply()


def lost(box):
    return box.json("status")["lost_rules"]


def lost_series(box):
    lines = box.recording().files[METRICS_PATH].splitlines()
    return [line for line in lines if line.startswith("hosttune_rule_lost")]


@pytest.fixture
def shielded(box):
    box.config_path.write_text(SHIPPED + "metrics: true\n")
    box.apply()
    assert lost(box) == lost_series(box) == []
    return box


def test_status_doctor_and_the_metrics_name_it_with_the_likely_containers(shielded):
    redeploy(shielded)
    [rule] = lost(shielded)
    assert (rule["rule"], rule["lane"]) == (RULE, "protected")
    assert sorted(rule["likely"]) == ["release2-api-1", "release2-db-1"]
    assert "release2-db-1" in shielded.run("status").stdout
    findings = shielded.json("doctor", code=1)["findings"]
    [finding] = [each for each in findings if each["check"] == "lost-rule"]
    assert RULE in str(finding) and "release2-api-1" in str(finding)
    [series] = lost_series(shielded)
    assert f'rule="{RULE}"' in series and "release2-api-1" in series


def test_the_log_says_it_once(shielded):
    assert sum(RULE in line for line in redeploy(shielded)) == 1
    assert shielded.apply() == []


def test_no_lane_is_called_idle_while_docker_is_down(shielded):
    shielded.replace(containers=None)
    assert "idle" not in shielded.run("status", code=3).stdout


def test_it_is_still_named_after_a_reboot_and_no_longer_once_it_is_corrected(shielded):
    redeploy(shielded)
    shielded.new_boot()
    shielded.apply()
    assert len(lost(shielded)) == 1
    shielded.edit("project=prod", "project=release2")
    shielded.apply()
    assert lost(shielded) == lost_series(shielded) == []
    assert shielded.runs_on("release2-db-1") == "0-3,16-19"


def test_a_tenant_that_is_only_stopped_loses_no_rule(shielded):
    shielded.start("sglang", "lmsysorg/sglang:latest", running=False)
    shielded.apply()
    assert lost(shielded) == []


def test_a_lane_that_is_not_exclusive_loses_no_rule(box):
    box.config_path.write_text(REFERENCE)
    box.apply()
    redeploy(box)
    assert lost(box) == []
