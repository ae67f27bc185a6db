"""The cache that the settings of a GGUF file describe, read as llama.cpp reads them."""

from collections.abc import Mapping

from hosttune.advice.fit import families
from hosttune.advice.fit.families import GGUF_PATTERN, GGUF_WINDOW
from hosttune.advice.fit.files import FETCH_AGAIN, Fields
from hosttune.advice.fit.model import (
    Attention,
    Cache,
    convolution_state,
    is_last_of,
    recurrent_state,
)
from hosttune.errors import Refused

_RECURRENT = "attention.recurrent_layers"
_DRAFT_LAYERS, _SHARED_LAYERS = "nextn_predict_layers", "attention.shared_kv_layers"
_LATENT_RANK, _LATENT_KEY = "attention.kv_lora_rank", "attention.key_length_mla"
_GEMMA_3N_CACHES = 20
_MISLEADING = (*families.MISLEADING, "minimax01")

# Settings that change the cache in a way that is not worked out here.
_UNKNOWN_SETTINGS = (
    r"^(wkv|kda|loop)\.|^num_loops|^decoder_"
    r"|^attention\.(indexer\.|compress_|kv_source|kv_lora_rank_swa|relative_|cross_)"
)


def read_cache(path: str, values: Mapping[str, object], notes: list[str]) -> Cache:
    model_type = values.get("general.architecture")
    if not model_type or not isinstance(model_type, str):
        raise Refused(f"{path} does not give general.architecture", FETCH_AGAIN)
    family, prefix = families.family_of(model_type), f"{model_type}."
    own = {key.removeprefix(prefix): item for key, item in values.items() if key.startswith(prefix)}
    fields = Fields(path, {**families.GGUF_DEFAULTS.get(family, {}), **own})
    if sign := fields.first_like(_UNKNOWN_SETTINGS):
        raise fields.unknown(sign)
    if fields.values.get("attention.causal") is False or family in _MISLEADING:
        raise fields.unknown(model_type)
    notes += families.caveat_on_type(model_type)
    if families.is_in_doubt(model_type):
        fields = fields.with_values(dict.fromkeys((GGUF_WINDOW, _SHARED_LAYERS, _LATENT_RANK)))
    elif family in families.NEVER_LATENT:
        fields = fields.with_values({_LATENT_RANK: None})

    count = max(0, fields.layer_count("block_count") - fields.number(_DRAFT_LAYERS, default=0))
    query_heads = max(fields.numbers("attention.head_count", count, default=0), default=0)
    heads = fields.numbers("attention.head_count_kv", count, query_heads) if query_heads else []
    if not any(heads):
        raise fields.unknown("no layer has attention")
    state = _state(fields)
    recurrent = _recurrent_layers(fields, family, heads)
    windows = _windows(fields, count, notes)
    caches = count - fields.number(_SHARED_LAYERS, default=0)
    attention = [
        _attention(fields, query_heads, heads[n], windows[n])
        for n in range(min(caches, _GEMMA_3N_CACHES) if family == "gemma3n" else caches)
        if heads[n] and (not recurrent[n] or family == "falconh1")
    ]
    if not attention or (state and not any(recurrent)):
        raise fields.unknown(model_type)
    if any(recurrent) and not state and family != "deci":  # some of its layers keep nothing
        raise fields.unknown("a recurrent state of unknown size")
    if fields.first_set(_LATENT_RANK) and not attention[0].is_latent:
        notes.append(
            f"the file has no {_LATENT_KEY}, so llama.cpp keeps every head's keys and values; a "
            "newer conversion, or ik_llama.cpp, may keep a far smaller latent cache"
        )
    states = (state,) * sum(recurrent) if state else ()
    context = fields.number("context_length", default=0)
    return Cache(tuple(attention), states, count, query_heads, context)


def _attention(fields: Fields, query_heads: int, heads: int, window: int) -> Attention:
    if fields.first_set(_LATENT_KEY) and (rank := fields.number(_LATENT_RANK, default=0)):
        return Attention(1, fields.number("rope.dimension_count"), rank, window, is_latent=True)
    key, value = (
        fields.number(*([f"{name}_swa"] if window else []), name, default=0)
        or fields.number("embedding_length") // query_heads
        for name in ("attention.key_length", "attention.value_length")
    )
    if not key or not value:
        raise fields.wrong("embedding_length", "at least attention.head_count")
    return Attention(heads, key, value, window)


def _windows(fields: Fields, count: int, notes: list[str]) -> list[int]:
    window = fields.number(GGUF_WINDOW, default=0)
    if fields.is_list(GGUF_PATTERN):
        return [
            window if slides else 0 for slides in fields.numbers(GGUF_PATTERN, count, default=0)
        ]
    if window and GGUF_PATTERN not in fields.values:
        notes.append(families.caveat_on_window(window))
    period = fields.number(GGUF_PATTERN, default=1)
    return [0 if is_last_of(period, n) else window for n in range(count)]


def _state(fields: Fields) -> int:
    if size := fields.number("ssm.state_size", default=0):
        inner, groups = fields.number("ssm.inner_size"), fields.number("ssm.group_count", default=0)
        return recurrent_state(inner, size, groups, fields.number("ssm.conv_kernel", default=0))
    if kernel := fields.number("shortconv.l_cache", default=0):
        return convolution_state(fields.number("embedding_length"), kernel)
    return 0


def _recurrent_layers(fields: Fields, family: str, heads: list[int]) -> list[bool]:
    count = len(heads)
    if family == "falconh1":  # each layer has both attention and a state
        return [True] * count
    if _RECURRENT in fields.values:
        return [*map(bool, fields.numbers(_RECURRENT, count, default=0))]
    if interval := fields.number("full_attention_interval", default=0):
        return [not is_last_of(interval, n) for n in range(count)]
    if family.startswith("nemotronh"):  # its feed-forward blocks are layers too, and keep nothing
        widths = fields.numbers("feed_forward_length", count, default=0)
        return [not head and not width for head, width in zip(heads, widths, strict=True)]
    return [not head for head in heads]
