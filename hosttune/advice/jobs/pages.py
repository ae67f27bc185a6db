"""The rows of a JSON listing."""

import json
import re
from collections.abc import Iterator
from typing import Any

from hosttune.errors import Place, Problem, Refused, quoted

Row = dict[str, Any]

_LISTS = ("jobs", "workflow_jobs", "workflow_runs")
# Files that were joined with `cat` keep their byte order marks.
_CONTENT = re.compile(r"[^\s\ufeff]")
_START = re.compile(r'\s*($|\{\s*("|\}|$)|\[\s*([\[\]{]|$))')
_EXPORT_AGAIN = "export the jobs again"


def is_json(text: str) -> bool:
    return bool(_START.match(text))


def read_pages(text: str, file: str) -> Iterator[Row]:
    """Reads JSON values one after another. Each is a job, a page of jobs, or an array of either."""
    decoder, end = json.JSONDecoder(), 0
    try:
        while content := _CONTENT.search(text, end):
            value, end = decoder.raw_decode(text, content.start())
            yield from _rows(value, file)
    except json.JSONDecodeError as error:
        what = f"not a JSON listing: {error.msg.lower().removesuffix(' at')}"
        if error.msg.startswith("Unterminated") or error.pos == len(text):
            what = "the file ends in the middle of a page"
        place = Place(file, error.lineno, error.colno)
        raise Refused([Problem(what, _EXPORT_AGAIN, place)]) from None
    except (ValueError, RecursionError):
        raise Refused(f"{file}: a value is too long or too deeply nested", _EXPORT_AGAIN) from None


def _rows(value: object, file: str) -> Iterator[Row]:
    if isinstance(value, list):
        for item in value:
            yield from _rows(item, file)
    elif not isinstance(value, dict):
        raise Refused(f"{file}: expected a job or a page of jobs", _EXPORT_AGAIN)
    elif key := next((key for key in _LISTS if key in value), None):
        if not isinstance(jobs := value[key] or [], list):
            raise Refused(f"{file}: `{key}` is not a list of jobs", _EXPORT_AGAIN)
        yield from _rows(jobs, file)
    elif "name" not in value and (answer := value.get("message") or value.get("error")):
        what = f"{file} holds an error from the forge: {quoted(str(answer))}"
        raise Refused(what, f"check the address and the token, and {_EXPORT_AGAIN}")
    else:
        yield value
