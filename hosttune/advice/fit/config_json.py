"""The cache that a config.json of the transformers library describes."""

from hosttune.advice.fit import families
from hosttune.advice.fit.files import Fields
from hosttune.advice.fit.layer_kinds import (
    BOTH,
    FULL,
    LAYERS,
    RECURRENT,
    SLIDING,
    layer_kinds,
    window_of,
)
from hosttune.advice.fit.model import Attention, Cache, convolution_state, recurrent_state

_TEXT_MODELS = ("text_config", "llm_config", "language_config")
_HEADS = ("num_attention_heads", "n_head", "n_heads")
_HIDDEN = ("hidden_size", "n_embd", "n_embed", "d_model")
_CONTEXT = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx")
_GENERATORS = ("CausalLM", "LMHeadModel", "ConditionalGeneration")

# Settings that change the cache in a way that is not worked out here.
_UNKNOWN_SETTINGS = (
    r"^index(er)?_|sparse_att|compress_rat|^swa_|^hybrid_layer|^block_(configs|types)$"
    r"|^attn_(config|layers|type)$|^attention_(types?|hidden_size)$|^linear_attn_config"
    r"|cross_attention_layers|^add_cross_attention|^is_encoder_decoder|recurrent|^(num_)?loop"
    r"|ut_steps|^kv_(source|reuse)|att(n|ention)_every_n_layers|window_size$|^use_cla$"
    r"|^local_(attention|layer)|value_heads_per_layer|^layer_group_size|_per_stack$|rwkv"
)


def read_cache(config: Fields, notes: list[str]) -> Cache:
    fields = _text_model(config)
    model_type = str(fields.values["model_type"])
    if fields.values.get("sliding_window_size") == fields.values.get("sliding_window"):
        fields = fields.with_values({"sliding_window_size": None})  # Gemma 2 says it twice
    if sign := fields.first_like(_UNKNOWN_SETTINGS):
        raise fields.unknown(sign)
    if families.family_of(model_type) in (*families.MISLEADING, *families.NEVER_LATENT):
        raise fields.unknown(model_type)
    is_in_doubt = families.is_in_doubt(model_type)
    _require_generator(config, model_type)
    notes += families.caveat_on_type(model_type)
    if str(fields.values.get("dtype") or fields.values.get("torch_dtype")) == "float32":
        notes.append("the model is saved in 32 bits; a server that loads it in 16 halves its size")

    kinds = layer_kinds(fields, notes)
    # The last layers may read the cache of earlier ones, and keep none.
    shared = 0 if is_in_doubt else fields.number("num_kv_shared_layers", default=0)
    own = max(0, len(kinds) - shared)
    changes = _changes_by_layer(fields)
    attention = [
        _attention(fields.with_values(changes[n]) if n in changes else fields, kind, is_in_doubt)
        for n, kind in enumerate(kinds[:own])
        if kind in (FULL, SLIDING, BOTH)
    ]
    recurrent = kinds.count(RECURRENT) + kinds.count(BOTH)
    if not attention:
        raise fields.unknown("no layer has attention")
    states = [_state(fields)] * recurrent if recurrent else []
    context = fields.number(*_CONTEXT, default=0)
    return Cache(tuple(attention), tuple(states), len(kinds), fields.number(*_HEADS), context)


def least_weights(config: Fields) -> int:
    """Bytes that no whole model of this shape is under: four matrices a layer, at two bits."""
    fields = _text_model(config)
    layers, hidden, inner = (
        size if isinstance(size := fields.values.get(fields.first_set(*names)), int) else 0
        for names in (LAYERS, _HIDDEN, ("intermediate_size",))
    )
    return layers * 2 * hidden * (hidden + inner) // 4


def _text_model(config: Fields) -> Fields:
    """The text model's settings, with its family's defaults."""
    nested = config.values.get(config.first_set(*_TEXT_MODELS))
    values = nested if isinstance(nested, dict) else config.values
    model_type = values.get("model_type") or config.values.get("model_type") or ""
    family = families.family_of(str(model_type))
    sizes = families.NESTED_DEFAULTS.get(family, {}) if values is nested else {}
    defaults = families.DEFAULTS.get(family, {})
    return Fields(config.path, {**sizes, **defaults, **values, "model_type": model_type})


def _require_generator(config: Fields, model_type: str) -> None:
    """An encoder has layers and heads too, but no cache."""
    classes = config.values.get("architectures")
    if families.is_known(model_type) or not classes or not isinstance(classes, list):
        return
    if not any(str(name).endswith(_GENERATORS) for name in classes):
        raise config.unknown(str(classes[0]))


def _changes_by_layer(fields: Fields) -> dict[int, dict[str, object]]:
    changes = fields.values.get("per_layer_config") or {}
    if not isinstance(changes, dict) or not all(
        layer.isdecimal() and len(layer) < 9 and isinstance(change, dict)
        for layer, change in changes.items()
    ):
        raise fields.wrong("per_layer_config", "an object with an object for each layer's number")
    if any(change.get("skip") for change in changes.values()):
        raise fields.unknown("per_layer_config skips a part of a layer")
    return {int(layer): change for layer, change in changes.items()}


def _attention(fields: Fields, kind: str, is_in_doubt: bool) -> Attention:
    window = window_of(fields) if kind == SLIDING and not is_in_doubt else 0
    if rank := fields.number("kv_lora_rank", default=0):
        if is_in_doubt:  # every head would take up to 70 times as much
            raise fields.unknown(f"kv_lora_rank in {fields.values['model_type']}")
        return Attention(1, fields.number("qk_rope_head_dim"), rank, window, is_latent=True)
    query_heads = fields.number(*_HEADS)
    heads = fields.number("num_key_value_heads", "num_kv_heads", "n_head_kv", default=0)
    if fields.values.get("multi_query_attention"):  # ChatGLM's name for grouped-query
        heads = fields.number("multi_query_group_num")
    if fields.values.get("multi_query") and not fields.values.get("new_decoder_architecture"):
        heads = 1
    key = fields.number("head_dim", "attention_head_dim", "kv_channels", default=0)
    if kind == FULL and "per_layer_config" not in fields.values:
        key = fields.number("global_head_dim", default=key)
        if fields.values.get("attention_k_eq_v"):
            heads = fields.number("num_global_key_value_heads", default=heads)
    key = key or fields.number(*_HIDDEN) // query_heads
    if not key:
        raise fields.wrong(_HIDDEN[0], f"at least {_HEADS[0]}")
    value = fields.number("v_head_dim", default=0) or key
    return Attention(heads or query_heads, key, value, window)


def _state(fields: Fields) -> int:
    number = fields.number
    if fields.first_set("linear_num_value_heads"):  # a gated delta net
        inner = number("linear_num_value_heads") * number("linear_value_head_dim")
        size, groups = number("linear_key_head_dim"), number("linear_num_key_heads")
        return recurrent_state(inner, size, groups, number("linear_conv_kernel_dim", default=4))
    if size := number("mamba_d_state", "ssm_state_size", default=0):
        inner = (
            number("mamba_d_ssm", default=0)
            or number("mamba_num_heads", default=0) * number("mamba_head_dim", default=0)
            or number("mamba_expand", "expand", default=2) * number(*_HIDDEN)
        )
        groups = number("mamba_n_groups", "n_groups", default=0)
        return recurrent_state(
            inner, size, groups, number("mamba_d_conv", "conv_kernel", default=4)
        )
    if kernel := number("conv_L_cache", default=0):
        return convolution_state(number(*_HIDDEN), kernel)
    raise fields.unknown("a recurrent state of unknown size")
