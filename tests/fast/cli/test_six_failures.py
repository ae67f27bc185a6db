"""The six failures that hosttune exists to rule out."""

import configparser

from tests.fast.box import PEAK, ROOT, cli


def test_the_cap_moves_with_the_cpuset(box):
    box.apply()
    box.edit("cores: 0-3", "cores: 12-15")
    box.apply()
    assert box.runs_on("forgejo-runner") == "0-11,16-27"
    assert box.policies()[4_500_000] == "0-11,16-27"


def test_vacated_cores_lose_their_cap(box):
    box.apply()
    box.edit("cores: 0-3", "cores: 0-7")
    box.apply()
    assert box.runs_on("sglang") == "0-7,16-23"
    assert box.policies() == {PEAK: "0-7,16-23", 4_500_000: "8-15,24-31"}


def test_a_recreated_container_gets_its_pin_back(box):
    box.apply()
    box.start("prod-api-1", labels={"com.docker.compose.project": "prod"})
    assert box.runs_on("prod-api-1") == "0-31"
    assert box.apply() == ["container prod-api-1: cpus 0-31 -> 0-3,16-19 (lane protected, drift)"]
    assert box.runs_on("prod-api-1") == "0-3,16-19"


def test_a_workflow_that_hard_codes_cores_is_caught_and_undone_every_time(box):
    box.apply()
    for _ in range(3):
        box.update("buildx_buildkit_ci0", "0-11")
        assert "buildx_buildkit_ci0: cpus 0-11 ->" in box.run("check", code=1).stdout
        box.apply()
        assert box.runs_on("buildx_buildkit_ci0") == box.get("ci") == "4-15,20-31"


def test_the_timer_can_fire_again():
    """tests/vm watches it fire; this keeps out the settings that are known to stop it."""
    units = configparser.ConfigParser(strict=False, interpolation=None)
    units.read([ROOT / "systemd/hosttune.service", ROOT / "systemd/hosttune.timer"])
    assert units["Service"]["Type"] == "oneshot"
    assert "RemainAfterExit" not in units["Service"]
    assert int(units["Service"]["TimeoutStartSec"]) < 120
    assert dict(units["Timer"]) == {
        "oncalendar": "*:0/2",
        "accuracysec": "1s",
        "unit": "hosttune.service",
    }


def test_a_missing_config_has_no_default(box):
    box.apply()
    before = box.path.read_bytes()
    box.config_path.unlink()
    for words in (["apply"], ["check"], ["get", "ci"], ["apply", "--format", "json"]):
        result = box.run(*words, code=2)
        assert result.stdout == ""
        assert f"{box.config_path}:1:1: the config does not exist" in result.stderr
    assert box.path.read_bytes() == before
    assert (
        cli("check", "--config-only", env={"HOSTTUNE_CONFIG": str(box.config_path)}).exit_code == 2
    )
