"""A hint proposes what was meant, or nothing."""

import pytest


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("max_frequncy", "max_frequency"),
        ("max-freq", "max_frequency"),
        ("maxFrequency", "max_frequency"),
        ("memory_node", "memory_nodes"),
        ("container", "containers"),
        ("govenor", "governor"),
        ("min_frequncy", "min_frequency"),
        ("base_frequency", None),
        ("frequency", None),
        ("memory_min", None),
        ("memory_limit", None),
        ("gpus", None),
        ("cpu_quota", None),
        ("exclude_containers", None),
    ],
)
def test_keys(box, typed, meant):
    box.config(f"lanes: {{ci: {{cores: rest, {typed}: x}}}}")
    (line,) = box.apply(code=2)
    assert line.endswith(f"did you mean {meant}?") if meant else "the keys here are" in line


def test_a_filter_and_a_kind_that_only_look_alike(box):
    box.config("lanes: {ci: {cores: {l2: 0}}}")
    assert "did you mean" not in box.apply(code=2)[0]
    assert "the kinds are" in box.run("apply", "--only", "cpus", code=2).stderr


@pytest.mark.parametrize("unit", ["data.mount", "docker.socket", "user", "backup.timer"])
def test_no_unit_is_invented(box, unit):
    box.config(f"lanes: {{ci: {{cores: rest, units: [{unit}]}}}}")
    (line,) = box.apply(code=2)
    assert "is not a service, a slice or a scope" in line
    assert f"{unit.partition('.')[0]}.service" not in line
