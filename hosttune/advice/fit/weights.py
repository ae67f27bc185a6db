"""How many bytes a model's weights take, from its headers, its index or its files' sizes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from hosttune.advice.fit.files import FETCH_AGAIN, open_file, read_object
from hosttune.advice.fit.gguf_header import Header, read_header
from hosttune.errors import Refused
from hosttune.records import expect, parse_json

LARGEST_HEADER = 100_000_000  # the limit of the safetensors format
LARGEST_INDEX = 128 << 20
GIVE_WEIGHTS = "give their size, as in `--weights 16GB`"

_GGUF_PADDING = 4096  # after the header, to align the tensors
_INDEXES = ("model.safetensors.index.json", "pytorch_model.bin.index.json")
_USUAL_NAME = re.compile(r"model(-00001-of-[0-9]{5})?\.safetensors")
_ADAPTER_NAME = re.compile(r"^adapter|(?:^|[-_.])(?:adapters?|lora)(?:_weights)?\.", re.IGNORECASE)
_SHARD = re.compile(r"(.*)-[0-9]{5}-of-([0-9]{5})(\.\w+)")


def shards_of(path: Path) -> list[Path]:
    """Every part of the file that this may be one part of, in order."""
    if not (match := _SHARD.fullmatch(path.name)) or not int(match[2]):
        return [path]
    stem, count, suffix = match.groups()
    return [path.with_name(f"{stem}-{n + 1:05}-of-{count}{suffix}") for n in range(int(count))]


def whole_files(folder: Path, pattern: str) -> list[Path]:
    """A file in several parts is listed once, by its first. Hidden files are not weights."""
    names = (path.name for path in folder.glob(pattern) if not path.name.startswith("."))
    return sorted({folder / re.sub(r"-[0-9]{5}(?=-of-[0-9]{5}\.)", "-00001", n) for n in names})


def is_adapter(path: Path) -> bool:
    """It holds a small change to the weights, and not the weights."""
    return bool(_ADAPTER_NAME.search(path.name))


def in_folder(folder: Path, least: int, notes: list[str]) -> int:
    """The first set of files that can be the whole model, else the largest. 0 if there is none."""
    largest = 0
    for size in _sets_of_weights(folder, notes):
        if size and size >= least:
            return size
        largest = max(largest, size)
    return largest


def _sets_of_weights(folder: Path, notes: list[str]) -> Iterator[int]:
    """Many folders hold the same weights twice. A server prefers the usual names, in this order."""
    found = [path for path in whole_files(folder, "*.safetensors") if not is_adapter(path)]
    usual = [path for path in found if _USUAL_NAME.fullmatch(path.name)][:1]
    if (index := folder / _INDEXES[0]).exists():
        yield _indexed(index, usual, notes)
    elif usual:
        yield of_safetensors(usual[0])
    others = [path for path in found if path not in usual]
    if (index := folder / _INDEXES[1]).exists():
        pytorch = _stated_size(index, read_object(index, LARGEST_INDEX))
    else:
        pytorch = sum(map(_of_pytorch, whole_files(folder, "pytorch_model*.bin")))
    if pytorch and others:
        notes.append(f"the PyTorch weights are counted; to count {others[0].name}, name that file")
    elif len(others) > 1:
        notes.append(f"the {len(others)} safetensors files are added up, since they have no index")
    yield pytorch or sum(map(of_safetensors, others))


def of_safetensors(path: Path) -> int:
    return sum(map(_tensor_bytes, _present_shards(path)))


def of_gguf(path: Path, first: Header, notes: list[str]) -> int:
    size = tensors = 0
    for shard in (shards := _present_shards(path)):
        header = first if shard == path else read_header(shard)
        if shard.stat().st_size < header.least_size:
            fix = f"finish the download, or {GIVE_WEIGHTS}"
            raise Refused(f"{shard} is truncated: it ends before its weights do", fix)
        if header.values.get("split.count", 0) not in (0, len(shards)):
            fix = f"give the parts their names again, or {GIVE_WEIGHTS}"
            raise Refused(f"{shard} is one part of the weights, and its name does not say so", fix)
        size, tensors = size + shard.stat().st_size, tensors + header.tensors
    if not tensors and size <= first.least_size + _GGUF_PADDING:
        raise Refused(f"{path} holds settings, but no weights", GIVE_WEIGHTS)
    if not tensors:
        notes.append(f"{path.name} lists no weights, so its own size is counted; see --weights")
    return size


def _of_pytorch(path: Path) -> int:
    size = 0
    for shard in _present_shards(path):
        with open_file(shard) as file:
            size += os.fstat(file.fileno()).st_size
    return size


def _present_shards(path: Path) -> list[Path]:
    shards = shards_of(path)
    if missing := next((shard for shard in shards if not shard.exists()), None):
        what = f"the weights are incomplete: {missing} is missing"
        raise Refused(what, f"finish the download, or {GIVE_WEIGHTS}")
    return shards


def _indexed(path: Path, usual: list[Path], notes: list[str]) -> int:
    """The shards come first, because an index can outlive the quantizing of its weights."""
    index = read_object(path, LARGEST_INDEX)
    places = index.get("weight_map")
    names = {*map(str, places.values())} if isinstance(places, dict) else set()
    if names and names <= {*os.listdir(path.parent)}:
        try:
            return sum(_tensor_bytes(path.parent / name) for name in sorted(names))
        except Refused as error:
            notes.append(f"{error.problems[0].what}, so the weights' size is from the index")
    elif names and usual and usual[0].name not in names:
        notes.append(f"{path.name} lists other files than the folder holds, so it is not used")
        return of_safetensors(usual[0])
    return _stated_size(path, index)


def _stated_size(path: Path, index: dict[str, object]) -> int:
    metadata = index.get("metadata")
    size = metadata.get("total_size") if isinstance(metadata, dict) else None
    if isinstance(size, bool) or not isinstance(size, int | float) or not 1 <= size < 1 << 60:
        raise Refused(f"{path} does not give the weights' metadata.total_size", GIVE_WEIGHTS)
    return int(size)


def _tensor_bytes(path: Path) -> int:
    """A safetensors file starts with its header's length, and the header places each tensor."""
    with open_file(path) as file:
        length = int.from_bytes(file.read(8), "little")
        if length > LARGEST_HEADER:
            what = f"{path}: the header is too large: it is over {LARGEST_HEADER // 10**6} MB"
            raise Refused(what, FETCH_AGAIN)
        if os.fstat(file.fileno()).st_size < 8 + length:
            raise Refused(f"{path}: the header is truncated", FETCH_AGAIN)
        data = file.read(length)
    try:
        tensors = expect(parse_json(data, LARGEST_HEADER), dict, "it")
        return sum(_span(tensor) for name, tensor in tensors.items() if name != "__metadata__")
    except ValueError as error:
        raise Refused(f"{path}: the header is damaged ({error})", FETCH_AGAIN) from None


def _span(tensor: object) -> int:
    offsets = expect(expect(tensor, dict, "a tensor").get("data_offsets"), list, "data_offsets")
    numbers = [expect(offset, int, "an offset") for offset in offsets]
    if len(numbers) != 2 or not 0 <= numbers[0] <= numbers[1]:
        raise ValueError("data_offsets must be a start and an end")
    return numbers[1] - numbers[0]
