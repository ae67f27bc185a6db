"""What a config may look like, and how a wrong one is refused."""

import json
import re
from functools import reduce
from pathlib import Path

import jsonschema
import pytest
import yaml

from hosttune.config.keys import KIND_OF, SCHEMA_PATH
from hosttune.settings.table import setting_of
from tests.fast.box import FAST, REFERENCE, ROOT, cli

REFUSALS = yaml.safe_load((FAST / "scenarios/refusals.yaml").read_bytes())
SCHEMA = json.loads(Path(SCHEMA_PATH).read_bytes())


def refusal(box):
    before = box.path.read_bytes()
    result = box.run("apply", code=2)
    assert result.stdout == ""
    assert box.path.read_bytes() == before
    return [line.removeprefix(f"{box.config_path}:") for line in result.stderr.splitlines()]


@pytest.mark.parametrize("name", REFUSALS)
def test_refused_with_one_line_that_has_the_place_and_a_fix(box, name):
    case = REFUSALS[name]
    section = next(
        (f"version: 1\n{key}: {case[key]}\n" for key in ("lanes", "gpus") if key in case), ""
    )
    box.config_path.write_text(case.get("file", section))
    (line,) = refusal(box)
    start, *rest = case["says"]
    assert line.startswith(start)
    assert all(part in line for part in (*rest, "; "))


def test_all_problems_come_together_in_file_order(box):
    box.edit("cores: 0-3 ", "cores: 3-0 ")
    box.edit("max_frequency", "max_frequncy")
    box.edit("400 W", "400")
    assert [line.split(": ")[0] for line in refusal(box)] == ["5:12", "11:5", "15:18"]


def test_problems_with_cpus_and_with_gpus_come_together(box):
    box.edit("4.5 GHz", "9 GHz")
    box.edit("400 W", "700 W")
    assert [line.split(": ")[0] for line in refusal(box)] == ["11:20", "15:18", "15:18"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"#" * (1 << 20) + b"\n", "over 1 MiB"),
        (b"lanes: " + b"[" * 500_000, "nested over 32"),
        (
            b"a: &a " + b"[" * 20 + b"]" * 20 + b"\nb: " + b"[" * 20 + b"*a" + b"]" * 20,
            "nested over 32",
        ),
        (
            b"a0: &a0 [x, x]\n"
            + b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(20)),
            "100,000 nodes",
        ),
        ("version: 1 # caf\xe9\n".encode("latin-1"), "UTF-8"),
        (b"version: 1\x00\n", "UTF-8"),
    ],
    ids=["size", "depth", "depth through an alias", "aliases", "latin-1", "nul"],
)
def test_limits(box, data, cause):
    box.config_path.write_bytes(data)
    (line,) = refusal(box)
    assert cause in line


SAVED_AS = {
    "crlf": REFERENCE.replace("\n", "\r\n").encode(),
    "bom": REFERENCE.encode("utf-8-sig"),
    "utf-16": REFERENCE.encode("utf-16"),
    "markers": f"---\n{REFERENCE}...\n".encode(),
    "trailing spaces": REFERENCE.replace("\n", "  \n").encode(),
    "units": REFERENCE.replace("4.5 GHz", "4500mhz").replace("400 W", "400   w").encode(),
    "no-break space": REFERENCE.replace("4.5 GHz", "4.50\N{NO-BREAK SPACE}GHZ").encode(),
    "words": REFERENCE.replace("rest", "Rest").replace("true", "Yes").encode(),
    "label spaces": REFERENCE.replace("project=prod", "project = prod").encode(),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_same_changes(box, name):
    clean = box.run("apply", "--dry-run").stdout
    box.config_path.write_bytes(SAVED_AS[name])
    assert box.run("apply", "--dry-run").stdout == clean != ""


@pytest.mark.parametrize(
    "cores",
    ["8-11", "8-9, 10-11", "10-11 8-9", "[8, 9, 10-11]", "[011, 010, 08, 9]", "8 - 11", "'8-11,'"],
)
def test_spellings_of_a_list(box, cores):
    box.config(f"lanes:\n  no:\n    cores: {cores}\n")
    assert box.get("no") == "8-11,24-27"


def test_anchors_and_merges(box):
    box.config("gpus:\n  0: &quiet {power_limit: min}\n  1: {<<: *quiet, persistence: on}\n")
    box.apply()
    assert box.gpus() == [(400, True), (400, True)]


@pytest.mark.parametrize(
    "key",
    ["1", "01", "0000:03:00.0", "00000000:03:00.0", "gpu-50900001-0000-0000-0000-000000000000"],
)
def test_a_specific_gpu_key_overrides_all(box, key):
    box.config(f"gpus:\n  {key}:\n    power_limit: default\n  all:\n    power_limit: 450 W\n")
    box.apply()
    assert box.gpus() == [(450, True), (600, True)]


def test_config_only_looks_at_no_machine(box):
    box.config("lanes: {ci: {cores: 0-999, max_frequency: 9 GHz}}")
    assert cli("check", "--config-only", "-c", box.config_path).exit_code == 0
    assert "no core 16-999" in box.run("check", "--config-only", code=2).stderr


def test_a_validated_config_is_validated_again_once_edited(box):
    box.apply()
    box.edit("max_frequency", "max_frequncy")
    assert "unknown key" in box.apply(code=2)[0]


def test_an_editor_accepts_the_shipped_configs_under_the_schema():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    for path in (ROOT / "etc").rglob("*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_bytes()), SCHEMA)


def test_schema_code_and_docs_name_the_same_keys():
    sections = [SCHEMA, *SCHEMA["$defs"].values()]
    rules = [item for section in sections for item in section["properties"].items()]
    keys = {key for key, _ in rules}
    for key, rule in rules:
        if "description" not in rule:  # a profile's key is described where it points
            rule = reduce(dict.get, rule["$ref"].split("/")[1:], SCHEMA)
        assert rule["description"] and rule["examples"], key
    read = re.findall(r'fields\.get\("(\w+)"', (ROOT / "hosttune/config/build.py").read_text())
    for key, kind in KIND_OF.items():
        assert kind == "vms" or key in ("exclusive", "interrupts") or setting_of(key).kind == kind
    of_profiles = re.findall(r'"([a-z_]+)"', (ROOT / "hosttune/config/when.py").read_text())
    conditions = SCHEMA["$defs"]["when"]["properties"].keys()
    assert conditions <= {*of_profiles}
    of_targets = re.findall(r'"([a-z_]+)"', (ROOT / "hosttune/config/targets.py").read_text())
    entries = {"by_slowing", *SCHEMA["$defs"]["slowing"]["properties"]}
    assert entries <= {*of_targets}
    targets = {key for key, rule in rules if rule.get("x-read", "").startswith("target_")}
    settings = {name.partition(".")[0] for name in KIND_OF}
    assert {*read, *conditions, *settings, *entries, *targets, "when"} == keys
    manual = (ROOT / "docs/config.md").read_text()
    cells = re.findall(r"^\| (`\w+`(?:, `\w+`)*) \|", manual, re.MULTILINE)
    assert {*re.findall(r"\w+", " ".join(cells))} == keys
