"""File -> Config, or every reason why not."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from importlib import import_module

from hosttune import __version__
from hosttune.config import targets
from hosttune.config.build import Builder
from hosttune.config.conflicts import conflicts
from hosttune.config.document import parse_document
from hosttune.config.model import Config
from hosttune.errors import Place, Problem, Refused

LARGEST_BYTES = 1 << 20


def load_config(path: str, validated: str = "", source: bytes | None = None) -> Config:
    """`validated` is a `validation_mark` from before: the schema is skipped for those bytes.

    `source` stands in for what the file holds now.
    """
    data = read_config(path) if source is None else source
    return parse_config(data, path, validated == validation_mark(digest_of(data)))


def read_config(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(LARGEST_BYTES + 1)
    except FileNotFoundError:
        fix = "create it with `hosttune edit`, or name another with -c"
        raise Refused([Problem("the config does not exist", fix, Place(path))]) from None
    except OSError as error:
        what = f"the config cannot be read ({error.strerror})"
        raise Refused([Problem(what, "name a readable file with -c", Place(path))]) from None
    if len(data) > LARGEST_BYTES:
        raise Refused([Problem("the file is over 1 MiB", "check that it is a config", Place(path))])
    return data


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def validation_mark(digest: str) -> str:
    return f"{__version__} {digest}"


@lru_cache(maxsize=1)
def parse_config(data: bytes, path: str, skip_schema: bool = False) -> Config:
    root, problems = parse_document(data, path)
    builder = Builder()
    config = builder.config(root, digest_of(data))
    problems += builder.problems
    if not skip_schema:
        # jsonschema is slow to import, and a quiet pass has no need of it.
        schema_problems = import_module("hosttune.config.schema").schema_problems
        # The builder words a bad value better than a failed pattern does.
        explained = {problem.place for problem in problems if problem.place != root.place}
        problems += [p for p in schema_problems(root) if p.place not in explained]
    problems += conflicts(config)
    problems = problems or [*targets.conflicts(config)]
    if problems:
        raise Refused(in_file_order(problems))
    return replace(config, source=data)


def in_file_order(problems: Iterable[Problem]) -> list[Problem]:
    return sorted(set(problems), key=lambda problem: (problem.place or Place(""), problem.what))
