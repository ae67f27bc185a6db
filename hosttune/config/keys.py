"""Which kind of setting reads each key. The schema is the one list of keys, so it says."""

import json
import os
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

SCHEMA_PATH = os.path.join(os.path.dirname(__file__), "schema.json")


@cache
def schema() -> Any:
    with open(SCHEMA_PATH, "rb") as file:
        return json.load(file)


def kinds_of_sections(keys: Iterable[str]) -> dict[str, str]:
    return _kinds(schema()["properties"], keys)


def kinds_of_lane_keys(keys: Iterable[str]) -> dict[str, str]:
    return _kinds(schema()["$defs"]["lane"]["properties"], keys)


def keys_of(definition: str) -> list[str]:
    return [*schema()["$defs"][definition]["properties"]]


def _kinds(properties: Mapping[str, Any], keys: Iterable[str]) -> dict[str, str]:
    return {key: kind for key in keys if (kind := properties.get(key, {}).get("x-kind"))}
