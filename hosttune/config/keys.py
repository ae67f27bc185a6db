"""The schema is the one list of keys. For each setting it names the kind and the parser."""

import json
from pathlib import Path
from typing import Any

SCHEMA_PATH = Path(__file__).with_name("schema.json")
SCHEMA = json.loads(SCHEMA_PATH.read_bytes())


def rules_of(definition: str) -> dict[str, Any]:
    rules: dict[str, Any] = SCHEMA["$defs"][definition]["properties"]
    return rules


KIND_OF: dict[str, str] = {
    key: rule["x-kind"]
    for key, rule in (rules_of("lane") | rules_of("gpu")).items()
    if "x-kind" in rule
}
