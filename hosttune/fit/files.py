"""Opening a model's files, with a message for each way in which a download goes wrong."""

import json
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from hosttune.errors import Place, Problem, Refused
from hosttune.fit.fields import FETCH_AGAIN
from hosttune.records import expect, parse_json

NAME_A_MODEL = "name a model's folder, its config.json or a GGUF file"

_LFS_POINTER = b"version https://git-lfs"


@contextmanager
def open_file(path: Path) -> Iterator[BinaryIO]:
    if not stat.S_ISREG(path.stat().st_mode):  # a pipe would wait for ever
        raise Refused(f"{path} is not a regular file", NAME_A_MODEL)
    with open(path, "rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            fix = "run `git lfs pull`, or name the config.json and give --weights"
            raise Refused(f"{path} is only a Git LFS pointer", fix)
        file.seek(0)
        yield file


def read_object(path: Path, largest_bytes: int) -> dict[str, object]:
    with open_file(path) as file:
        if path.stat().st_size > largest_bytes:
            raise Refused(
                f"{path} is too large: it is over {largest_bytes >> 20} MiB", NAME_A_MODEL
            )
        data = file.read(largest_bytes)
    try:
        return expect(parse_json(data, largest_bytes), dict, "it")
    except json.JSONDecodeError as error:
        what = f"the file is truncated or is not JSON ({error.msg})"
        place = Place(str(path), error.lineno, error.colno)
        raise Refused([Problem(what, f"correct it, or {FETCH_AGAIN}", place)]) from None
    except ValueError as error:
        raise Refused(f"{path} is not a model's JSON file: {error}", NAME_A_MODEL) from None
