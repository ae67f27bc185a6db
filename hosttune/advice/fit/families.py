"""What a model's type implies and its header leaves out, as transformers and llama.cpp have it."""

import re
from collections.abc import Mapping

from hosttune.errors import quoted

Defaults = Mapping[str, object]

# Families whose headers say all that there is to say about their cache.
_PLAIN = """
    apertus arcee baichuan bamba bloom chatglm codegen cohere commandr deci deepseek deepseek2
    deepseekv2 deepseekv3 ernie45 ernie45moe exaone falconh1 glm glm4 glm4moe glm4moelite gpt2 gptj
    gptneox granite granitehybrid granitemoe granitemoehybrid internlm2 internlm3 kimik2 lfm2
    lfm2moe minimaxm2 mistral3 nemotron nemotronh nemotronhmoe olmo olmo2 olmoe opt phi phi2 qwen
    qwen2 qwen25vl qwen2moe qwen2vl qwen3moe qwen3vl qwen3vlmoe seedoss smollm3 stablelm starcoder
"""

# Their headers look plain, but their code doubles the attention layers or some layers' heads.
MISLEADING = ("longcatflash", "mimov2flash")
# Their headers name a latent cache, but their code keeps every head.
NEVER_LATENT = ("minicpm3", "plm")

_EVERY_LAYER_SLIDES = {"sliding_window_pattern": 0}
_GEMMA = {"head_dim": 256, "num_key_value_heads": 4, "sliding_window": 4096}
_QWEN_HYBRID = {"head_dim": 256, "full_attention_interval": 4}

# In the words of config.json.
DEFAULTS: Mapping[str, Defaults] = {
    "cohere2": {"sliding_window": 4096, "sliding_window_pattern": 4},
    "exaone4": {"sliding_window_pattern": 4},
    "falcon": {"multi_query": True},
    "gemma": {"head_dim": 256},
    "gemma2": _GEMMA | {"sliding_window_pattern": 2},
    "gemma3": _GEMMA | {"sliding_window_pattern": 6, "max_position_embeddings": 131_072},
    "gemma3n": {"head_dim": 256, "sliding_window_pattern": 5, "num_kv_shared_layers": 15},
    "gemma4": {"head_dim": 256, "sliding_window_pattern": 6, "global_head_dim": 512},
    "gptbigcode": {"multi_query": True},
    "gptoss": {"head_dim": 64, "sliding_window": 128, "sliding_window_pattern": 2},
    "jamba": {"attn_layer_period": 8, "attn_layer_offset": 4},
    "llama": {},
    "llama4": {"head_dim": 128, "attention_chunk_size": 8192, "sliding_window_pattern": 4},
    "mistral": _EVERY_LAYER_SLIDES | {"num_key_value_heads": 8},
    "mixtral": _EVERY_LAYER_SLIDES | {"num_key_value_heads": 8},
    "olmo3": {"sliding_window": 4096, "sliding_window_pattern": 4},
    "phi3": _EVERY_LAYER_SLIDES,
    "phimoe": _EVERY_LAYER_SLIDES,
    "qwen3": {"head_dim": 128},
    "qwen35": _QWEN_HYBRID,
    "qwen35moe": _QWEN_HYBRID,
    "qwen3next": _QWEN_HYBRID,
    "starcoder2": _EVERY_LAYER_SLIDES,
}

# Inside a multimodal model, the text model is saved without the sizes that are its family's own.
_LLAMA_SIZES = {"num_hidden_layers": 32, "num_attention_heads": 32, "hidden_size": 4096}
NESTED_DEFAULTS: Mapping[str, Defaults] = {
    "gemma2": {"num_hidden_layers": 26, "num_attention_heads": 8},
    "gemma3": {"num_hidden_layers": 26, "num_attention_heads": 8},
    "llama": _LLAMA_SIZES,
    "mistral": _LLAMA_SIZES,
}

GGUF_WINDOW, GGUF_PATTERN = "attention.sliding_window", "attention.sliding_window_pattern"
GGUF_DEFAULTS: Mapping[str, Defaults] = {
    "cohere2": {GGUF_PATTERN: 4},
    "exaone4": {GGUF_PATTERN: 4},
    "gemma2": {GGUF_PATTERN: 2, GGUF_WINDOW: 4096},
    "gemma3": {GGUF_PATTERN: 6},
    "gemma3n": {GGUF_PATTERN: 5},
    "gptoss": {GGUF_PATTERN: 2},
    "llama4": {GGUF_PATTERN: 4, GGUF_WINDOW: 8192},
    "olmo2": {GGUF_PATTERN: 4},
    "qwen35": {"full_attention_interval": 4},
    "qwen35moe": {"full_attention_interval": 4},
    "qwen3next": {"full_attention_interval": 4},
}


def family_of(model_type: str) -> str:
    """One name for `gpt_oss` and `gpt-oss`, and for `gemma3` and `gemma3_text`."""
    return re.sub(r"_text$|[^a-z0-9]", "", model_type.lower())


def is_known(model_type: str) -> bool:
    return family_of(model_type) in {*_PLAIN.split(), *DEFAULTS, *NEVER_LATENT}


def is_in_doubt(model_type: str) -> bool:
    """Whether a window, a shared cache or a latent one saves memory is up to the model's code."""
    return bool(model_type) and not is_known(model_type)


def caveat_on_type(model_type: str) -> list[str]:
    if not is_in_doubt(model_type):
        return []
    return [
        f"the model type {quoted(model_type)} is unknown to hosttune, so each attention layer is "
        "counted in full; the sum holds only if its layers are as shown"
    ]


def caveat_on_window(window: int) -> str:
    return (
        f"the model has a window of {window:,} tokens and does not say in which layers, so each "
        "is counted in full"
    )
