"""Which kind each layer of a config.json is. Every family has its own way to say so."""

from hosttune.advice.fit import families
from hosttune.advice.fit.files import Fields
from hosttune.advice.fit.model import MOST_LAYERS, is_last_of

FULL, SLIDING, RECURRENT, BOTH, NO_CACHE = "full", "sliding", "recurrent", "both", "no cache"

LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_WINDOW = ("sliding_window", "attention_chunk_size")
_KINDS = {
    name: kind
    for kind, names in {
        FULL: "full_attention attention *",
        SLIDING: "sliding_attention chunked_attention",
        RECURRENT: "linear_attention mamba conv M",
        BOTH: "hybrid",
        NO_CACHE: "mlp moe - E",
    }.items()
    for name in names.split()
}


def layer_kinds(fields: Fields, notes: list[str]) -> list[str]:
    if name := fields.first_set("layer_types", "layers_block_type", "hybrid_override_pattern"):
        return _listed(fields, name)
    count = fields.layer_count(*LAYERS)
    family = families.family_of(str(fields.values["model_type"]))
    if family == "falconh1":
        return [BOTH] * count
    if (attending := _attending_layers(fields, count)) is not None:
        return [FULL if n in attending else RECURRENT for n in range(count)]
    if sign := fields.first_like(r"^(mamba|ssm|linear_(num|key|value))_"):
        raise fields.unknown(sign)  # a hybrid that does not say which layers are which
    # MiniMax marks full attention with 1, and its own linear kind with 0.
    if fields.first_set("attn_type_list") and 0 in fields.numbers("attn_type_list", count, 1):
        raise fields.unknown("attn_type_list")
    sliding = _sliding_layers(fields, family, count, notes)
    return [SLIDING if n in sliding else FULL for n in range(count)]


def window_of(fields: Fields) -> int:
    """0 where there is none. Qwen's configs name a window even when they switch it off."""
    if fields.values.get("use_sliding_window") is False:
        return 0
    return fields.number(*_WINDOW, default=0)


def _listed(fields: Fields, name: str) -> list[str]:
    entries = fields.values[name]
    if not isinstance(entries, list | str) or len(entries) > MOST_LAYERS:
        raise fields.wrong(name, f"a list of at most {MOST_LAYERS} layers")
    count = fields.layer_count(*LAYERS) if fields.first_set(*LAYERS) else len(entries)
    names = [*map(str, fields.each(name, count))]
    if unknown := [entry for entry in names if entry not in _KINDS]:
        raise fields.unknown(unknown[0])
    return [_KINDS[entry] for entry in names]


def _attending_layers(fields: Fields, count: int) -> list[int] | None:
    """The layers of a hybrid that have attention. None for a model that is no hybrid."""
    if interval := fields.number("full_attention_interval", default=0):
        return [n for n in range(count) if is_last_of(interval, n)]
    if period := fields.number("attn_layer_period", default=0):
        return [*range(fields.number("attn_layer_offset", default=0), count, period)]
    if name := fields.first_set("attn_layer_indices", "full_attn_idxs"):
        if not isinstance(numbers := fields.values[name], list):
            raise fields.wrong(name, "a list of layers")
        return [n for n in range(count) if n in numbers[:MOST_LAYERS]]
    return None


def _sliding_layers(fields: Fields, family: str, count: int, notes: list[str]) -> list[int]:
    window = window_of(fields)
    is_switched_on = fields.values.get("use_sliding_window")
    if not window or (family.startswith("qwen") and not is_switched_on):
        return []
    if fields.values.get("sliding_window_pattern") is not None:
        period = fields.number("sliding_window_pattern", default=0)
        return [n for n in range(count) if not is_last_of(period, n)]
    if family in ("qwen2", "qwen3"):
        return [*range(fields.number("max_window_layers", default=28), count)]
    notes.append(families.caveat_on_window(window))
    return []
