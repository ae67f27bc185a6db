"""The options of `fit`, as people type them."""

import re

from hosttune.advice.fit.estimate import BLOCK_BYTES
from hosttune.advice.fit.model import LONGEST_CONTEXT
from hosttune.errors import BadValue, did_you_mean, quoted
from hosttune.quantities import parse_size

# As vLLM, llama.cpp and PyTorch spell them.
_OTHER_SPELLINGS = {
    spelling: name
    for name, spellings in {
        "fp32": "f32 float32",
        "fp16": "auto f16 float16 half",
        "bf16": "bfloat16",
        "fp8": "f8 float8 fp8_e4m3 fp8_e5m2",
    }.items()
    for spelling in spellings.split()
}


def parse_kv_dtype(text: str) -> str:
    name = text.strip().lower().replace("-", "_")
    name = _OTHER_SPELLINGS.get(name, name)
    if name not in BLOCK_BYTES:
        fix = did_you_mean(name, BLOCK_BYTES, f"the types are {', '.join(BLOCK_BYTES)}")
        raise BadValue(f"{quoted(text)} is not a type of cache", fix)
    return name


def parse_context(text: str) -> int:
    """A model's "128k" is 131,072."""
    number = r"[0-9]{1,12}|[0-9]{1,3}(?:[,_][0-9]{3}){1,3}"
    match = re.fullmatch(rf"({number}) *([km]?)", text.strip().lower())
    tokens = (
        int(re.sub("[,_]", "", match[1])) << {"": 0, "k": 10, "m": 20}[match[2]] if match else 0
    )
    if not 0 < tokens <= LONGEST_CONTEXT:
        what = f"{quoted(text)} is not a number of tokens from 1 to {LONGEST_CONTEXT:,}"
        raise BadValue(what, "write, say, 32768 or 32k")
    return tokens


def parse_utilization(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,3}\.?[0-9]{0,9}|\.[0-9]{1,9}) *(%?)", text.strip())
    share = float(match[1]) / (100 if match[2] else 1) if match else 0
    if not 0 < share <= 1:
        raise BadValue(f"{quoted(text)} is not a share above 0 and up to 1", "write 0.9 or 90%")
    return share


def parse_overhead(text: str) -> int:
    return 0 if text.strip() == "0" else parse_size(text)


def parse_memory(text: str) -> int:
    if not (size := parse_size(text)):
        raise BadValue(f"{quoted(text)} is not a size above 0", "write, say, 24 GiB")
    return size
