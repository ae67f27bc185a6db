"""A model's files as they lie on disk: whole, in parts, half downloaded and damaged."""

import json
import os
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hosttune.advice.fit import config_json, gguf_header
from hosttune.advice.fit.files import Fields
from hosttune.errors import Refused
from tests.fast.fit_models import (
    GB,
    dense,
    gguf,
    gguf_string,
    safetensors,
    save_config,
    save_sparse,
)

INDEX = "model.safetensors.index.json"
TORCH_INDEX, ADAPTER = "pytorch_model.bin.index.json", "adapter_model.safetensors"
ONE, TWO = (f"model-0000{n}-of-00002.safetensors" for n in (1, 2))
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
SPLIT = gguf(general={"split.count": 2})


def index(size):
    places = {"a": ONE, "b": TWO, "c": TWO}
    return json.dumps({"metadata": {"total_size": size}, "weight_map": places}).encode()


@pytest.fixture
def folder(tmp_path):
    """folder(files) has a config.json too. A pair is a header, and the size of its file."""

    def fill(files):
        path = save_config(tmp_path / "model", dense(12))
        for name, data in files.items():
            save_sparse(path / name, *(data if isinstance(data, tuple) else (data, len(data))))
        return path

    return fill


WEIGHTS = {
    "one file": ({"model.safetensors": (safetensors(GB, 5), 2 * GB)}, "", GB + 5),
    "only its header": ({"model.safetensors": safetensors(GB)}, "config.json", GB),
    "a named file": ({"a.safetensors": safetensors(GB), ONE: b""}, "a.safetensors", GB),
    "only the index": ({INDEX: index(9 * GB)}, "", 9 * GB),
    "a named index": ({INDEX: index(9 * GB)}, INDEX, 9 * GB),
    "a stale index": (
        {INDEX: index(9 * GB), ONE: safetensors(GB), TWO: safetensors(4)},
        "",
        GB + 4,
    ),
    "an index of other files": (
        {INDEX: index(9 * GB), "model.safetensors": safetensors(GB)},
        "",
        GB,
    ),
    "only the last part": ({INDEX: index(9 * GB), TWO: safetensors(4)}, "", 9 * GB),
    "half downloaded": ({INDEX: index(9 * GB), ONE: safetensors(3)}, "", 9 * GB),
    "cloned without LFS": ({INDEX: index(9 * GB), ONE: POINTER, TWO: POINTER}, "", 9 * GB),
    "the same weights three times": (
        {ONE: safetensors(GB), TWO: safetensors(GB)}
        | {"consolidated.safetensors": safetensors(2 * GB), "pytorch_model.bin": (b"", 2 * GB)},
        "",
        2 * GB,
    ),
    "an adapter and an index": ({ADAPTER: safetensors(GB), TORCH_INDEX: index(9 * GB)}, "", 9 * GB),
    "an adapter and GGUF": ({ADAPTER: safetensors(GB), "m.gguf": (gguf(), 2 * GB)}, "", 2 * GB),
    "an adapter and another name": (
        {ADAPTER: safetensors(5), "a.safetensors": safetensors(GB)},
        "",
        GB,
    ),
    "a stray file": (
        {"head.safetensors": safetensors(GB), "pytorch_model.bin": (b"", 9 * GB)},
        "",
        9 * GB,
    ),
    "an empty save": (
        {"model.safetensors": safetensors(5), "pytorch_model.bin": (b"", GB)},
        "",
        GB,
    ),
    "PyTorch": ({"pytorch_model.bin": (b"", GB), "training_args.bin": b"x"}, "", GB),
    "GGUF and a projector": ({"m.gguf": (gguf(), GB), "mmproj-m.gguf": (b"", 9)}, "", GB),
    "GGUF under a hash": ({"sha256-00": (gguf(), GB)}, "sha256-00", GB),
    "GGUF in parts": (
        {"m-00001-of-00002.gguf": (SPLIT, GB), "m-00002-of-00002.gguf": (SPLIT, 2 * GB)},
        "m-00002-of-00002.gguf",
        3 * GB,
    ),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_the_size_of_the_weights(box, folder, name):
    files, named, size = WEIGHTS[name]
    assert box.json("fit", folder(files) / named)["weights_bytes"] == size


def bytes_read():
    with open("/proc/self/io") as file:
        return int(file.readline().split()[1])


def run_reading_little(box, path, code=0):
    box.run("fit", path, code=code)  # which imports all that it needs
    before = bytes_read()
    result = box.run("fit", path, code=code)
    assert bytes_read() - before < 1 << 20
    return result


@pytest.mark.parametrize(
    ("name", "header"), [("m.gguf", gguf()), ("model.safetensors", safetensors(20 * GB))], ids="ab"
)
def test_the_weights_are_never_read(box, folder, name, header):
    run_reading_little(box, folder({name: (header, 20 * GB)}))


def settings(*entries):
    return b"GGUF" + struct.pack("<IQQ", 3, 0, len(entries)) + b"".join(entries)


def array(kind, count):
    return settings(gguf_string("a") + struct.pack("<IIQ", 9, kind, count))


def config(**changes):
    return {"config.json": json.dumps(dense(12) | changes).encode()}


REFUSED = [
    ({}, "no weights were found"),
    ({ADAPTER: safetensors(GB)}, "no weights were found for"),
    ({"head.safetensors": safetensors(10**6)}, "too little to be whole"),
    ({"m.gguf": gguf(tensors=0)}, "settings, but no weights"),
    ({ONE: safetensors(3)}, f"{TWO} is missing"),
    ({"model.safetensors": POINTER}, "Git LFS pointer"),
    ({"model.safetensors": b"\1\0"}, "header is truncated"),
    ({"model.safetensors": safetensors(3)[:-1]}, "header is truncated"),
    ({"model.safetensors": (struct.pack("<Q", 9 * GB), 10 * GB)}, "header is too large"),
    ({"model.safetensors": safetensors(-3)}, "header is damaged"),
    ({INDEX: index("big")}, "total_size"),
    ({INDEX: index(5)[:-9]}, "truncated"),
    ({"config.json": (b"{", 10 * GB)}, "too large"),
    ({"config.json": b'{"a": 1,\n'}, "config.json:2:1: the file is truncated"),
    ({"config.json": b"[]"}, "must be an object"),
    ({"config.json": b"[" * 100_000}, "nested too deeply"),
    (config(num_hidden_layers=10**9), "at most 1024"),
    (config(num_hidden_layers=0), "num_hidden_layers must be a whole number from 1"),
    (config(num_key_value_heads=-8), "num_key_value_heads must be a whole number"),
    (config(layer_types=["full_attention"]), "each of the 12 layers"),
    ({"m.gguf": b"<html>"}, "header is missing"),
    ({"m.gguf": b"GGUF\0\0\0\3"}, "only 2 and 3"),
    ({"m.gguf": (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**60), GB)}, "over 4,096 settings"),
    ({"m.gguf": (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), GB)}, "over 100,000 tensors"),
    ({"m.gguf": (settings(struct.pack("<Q", 2**60)), GB)}, "over 64 MiB"),
    ({"m.gguf": (array(8, 2**60), GB)}, "over 3,000,000 strings"),
    ({"m.gguf": (array(8, 1) + struct.pack("<Q", 2**60), GB)}, "over 64 MiB"),
    ({"m.gguf": (array(4, 2**60), GB)}, "over 64 MiB"),
    ({"m.gguf": array(99, 1)}, "unknown type 99"),
    ({"m.gguf": settings()}, "general.architecture"),
    ({"m.gguf": (gguf(last_offset=2 * GB), GB)}, "ends before its weights do"),
    ({"m.gguf": (gguf(), len(gguf()) + 4095)}, "ends before its weights do"),
    ({"m.gguf": (gguf(settings={"attention.head_count_kv": [8] * 2000}), GB)}, "head_count_kv"),
    ({"m.gguf": (SPLIT, GB)}, "one part of the weights"),
    ({"m-00001-of-00002.gguf": (SPLIT, GB)}, "m-00002-of-00002.gguf is missing"),
    ({"q4.gguf": gguf(), "q8.gguf": gguf()}, "name one of q4.gguf, q8.gguf"),
]


@pytest.mark.parametrize(("files", "words"), REFUSED, ids=[words for _, words in REFUSED])
def test_damaged_files_are_refused_before_much_is_read(box, folder, files, words):
    result = run_reading_little(box, folder(files), code=2)
    assert words in result.stderr
    assert not result.stdout


def test_a_gguf_header_that_is_cut_anywhere_is_refused(tmp_path):
    header = gguf(settings={"attention.head_count_kv": [8] * 12})
    for length in range(len(header)):
        with pytest.raises(Refused, match="header is truncated"):
            gguf_header.read_header(save_sparse(tmp_path / "m.gguf", header, length))


def test_a_header_alone_is_enough_with_the_weights_size(box, folder):
    path = folder({"m.gguf": gguf(last_offset=GB)}) / "m.gguf"
    assert box.json("fit", path, "--weights", "5GB")["weights_bytes"] == 5 * GB


def test_what_is_no_model_is_refused(box, folder, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "cache/snapshots/abc").mkdir(parents=True)
    path = folder({"model.safetensors": safetensors(GB)})
    (path / "config.json").rename(path / "another.json")
    for name, words in {
        "Qwen/Qwen3-8B": "on this machine",
        "pipe": "not a regular file",
        "cache": "name a snapshot",
        "model": "holds no config.json",
        "model/another.json": "no weights were found",
    }.items():
        assert words in box.run("fit", tmp_path / name, code=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_that_windows_saved(box, folder, encoding):
    text = json.dumps(dense(12), indent=2).replace("\n", "\r\n")
    path = folder({"config.json": text.encode(encoding)})
    assert box.json("fit", path, "--weights", "1GB")["kv_bytes_per_token"] == 12 * 4096


NAMES = [*dense(1), "text_config", "layer_types", "per_layer_config", "attn_layer_indices"]
NAMES += ["sliding_window", "sliding_window_pattern", "kv_lora_rank", "num_kv_shared_layers"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 9) | st.floats() | st.text("0M*", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("0a", max_size=1), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(NAMES), VALUES, max_size=2))
def test_any_value_gives_a_cache_or_a_refusal(changes):
    try:
        cache = config_json.read_cache(Fields("config.json", dense(2) | changes), [])
    except Refused as error:
        assert error.problems[0].fix
    else:
        assert min(layer.heads * layer.key * layer.value for layer in cache.attention) > 0
