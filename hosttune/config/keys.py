"""The schema is the one list of keys. For each setting it names the kind and the parser."""

import json
import os
from typing import Any

SCHEMA_PATH = os.path.join(os.path.dirname(__file__), "schema.json")
with open(SCHEMA_PATH, "rb") as _file:
    SCHEMA = json.load(_file)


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
