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


KIND_OF: dict[str, str] = {
    key: rule["x-kind"]
    for key, rule in (rules_of("lane") | rules_of("gpu")).items()
    if "x-kind" in rule
}
