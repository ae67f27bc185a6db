"""The schema is the one list of keys. For each setting it names the kind and the parser."""

import json
from pathlib import Path
from typing import Any

SCHEMA_PATH = Path(__file__).with_name("schema.json")
SCHEMA = json.loads(SCHEMA_PATH.read_bytes())


def rules_of(definition: str) -> dict[str, Any]:
    rules: dict[str, Any] = SCHEMA["$defs"][definition]["properties"]
    return rules


def settings_in(key: str, rule: Any) -> list[str]:
    """Each part of a mapping is a setting of its own, such as `disk_max.read`."""
    return [f"{key}.{part}" for part in rule.get("properties", ())] or [key]


KIND_OF: dict[str, str] = {
    setting: rule["x-kind"]
    for key, rule in (rules_of("lane") | rules_of("gpu")).items()
    if "x-kind" in rule
    for setting in settings_in(key, rule)
}
