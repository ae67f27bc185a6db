"""Made-up models for `fit`, and the files that hold them."""

import json
import struct

GB = 10**9
EXACT = ("--utilization", "1", "--overhead", "0")


def dense(layers, **more):
    """8 KV heads of 128, so 4,096 bytes for each layer and token at 16 bits."""
    return {
        "model_type": "llama",
        "num_hidden_layers": layers,
        "hidden_size": 4096,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 8192,
    } | more


def save_config(folder, config):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    return folder


def safetensors(*sizes):
    """Only the header."""
    tensors, start = {"__metadata__": {"format": "pt"}}, 0
    for n, size in enumerate(sizes):
        tensors[f"t{n}"] = {"dtype": "U8", "shape": [size], "data_offsets": [start, start + size]}
        start += size
    header = json.dumps(tensors).encode()
    return struct.pack("<Q", len(header)) + header


def gguf_string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _gguf_value(value):
    """Its type's number, and its bytes."""
    if isinstance(value, str):
        return 8, gguf_string(value)
    if isinstance(value, list):
        kinds, items = zip(*map(_gguf_value, value), strict=True)
        return 9, struct.pack("<IQ", kinds[0], len(value)) + b"".join(items)
    kind, code = {bool: (7, "<?"), int: (4, "<I"), float: (6, "<f")}[type(value)]
    return kind, struct.pack(code, value)


def gguf(architecture="llama", settings=None, general=None, last_offset=0, tensors=1):
    """Only the header, of a model like dense(12) with one tensor or none."""
    own = {
        "block_count": 12,
        "context_length": 8192,
        "embedding_length": 4096,
        "attention.head_count": 32,
        "attention.head_count_kv": 8,
    } | (settings or {})
    values = {
        "general.architecture": architecture,
        "tokenizer.ggml.tokens": ["a", "", "é"],
        **{f"{architecture}.{name}": value for name, value in own.items()},
        **(general or {}),
    }
    data = b"GGUF" + struct.pack("<IQQ", 3, tensors, len(values))
    for name, value in values.items():
        kind, item = _gguf_value(value)
        data += gguf_string(name) + struct.pack("<I", kind) + item
    tensor = gguf_string("output.weight") + struct.pack("<IQQIQ", 2, 32, 32, 0, last_offset)
    return data + tensor * tensors


def save_sparse(path, header, size):
    """The rest of the file takes no room on disk."""
    path.parent.mkdir(exist_ok=True)
    with open(path, "wb") as file:
        file.write(header)
        file.truncate(size)
    return path
