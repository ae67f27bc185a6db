"""Each kind of attention, as config.json and GGUF describe it."""

import pytest

from tests.fast.fit_models import dense, gguf, save_config

LAYER = 4096  # bytes for each token
FULL, WINDOW = 8192 * LAYER, 1024 * LAYER  # bytes for each sequence
# (inner x state + (kernel - 1) x (inner + 2 x groups x state)) x 4 bytes
MAMBA_1 = (8192 * 16 + 3 * 8192) * 4
MAMBA_2 = (2048 * 128 + 3 * (2048 + 2 * 8 * 128)) * 4

DELTA_NET = {
    "linear_num_value_heads": 16,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 8,
    "linear_key_head_dim": 128,
}
NEMOTRON = {"mamba_num_heads": 32, "mamba_head_dim": 64, "ssm_state_size": 128, "n_groups": 8}
SSM = {"ssm.inner_size": 2048, "ssm.state_size": 128, "ssm.group_count": 8, "ssm.conv_kernel": 4}
SLIDES = {"attention.sliding_window": 1024}
LATENT = {"attention.kv_lora_rank": 512, "rope.dimension_count": 64}
LATENT_KEY = {"attention.key_length_mla": 192}
PLM = LATENT | {"attention.head_count": 16, "attention.head_count_kv": 16}
PLM |= {"attention.key_length": 192, "attention.value_length": 128}


def model(model_type, **more):
    return dense(12, model_type=model_type, **{"head_dim": 128} | more)


def sliding(model_type, **more):
    return model(model_type, sliding_window=1024, **more)


@pytest.fixture
def run(box, tmp_path):
    def run(described, code=0):
        path = tmp_path / "model"
        if isinstance(described, bytes):
            path.write_bytes(described)
        else:
            save_config(path, described)
        words = "fit", path, "--weights", "1GB", "--vram", "80GB", "--context", "8192"
        return box.run(*words, code=2) if code else box.json(*words)

    return run


SEQUENCE_BYTES = {
    "grouped-query": (dense(12), 12 * FULL),
    "multi-head": (dense(12, num_key_value_heads=None), 48 * FULL),
    "its own head size": (dense(12, head_dim=256), 24 * FULL),
    "a family's head size": (dense(12, model_type="gemma"), 24 * FULL),
    "multi-query": (model("falcon", num_kv_heads=32), 12 * FULL // 8),
    "the later Falcon": (model("falcon", new_decoder_architecture=True), 12 * FULL),
    "ChatGLM's names": (
        model("chatglm", multi_query_attention=True, multi_query_group_num=2),
        3 * FULL,
    ),
    "GPT-2's names": ({"model_type": "gpt2", "n_layer": 2, "n_head": 8, "n_embd": 1024}, 2 * FULL),
    "latent": (model("deepseek_v3", kv_lora_rank=512, qk_rope_head_dim=64), 12 * 8192 * 1152),
    "all slide": (sliding("mistral"), 12 * WINDOW),
    "a window over the context": (model("mistral", sliding_window=99999), 12 * FULL),
    "no window": (model("mistral", sliding_window=None), 12 * FULL),
    "a window that is off": (sliding("qwen2", max_window_layers=4), 12 * FULL),
    "a window that is on": (
        sliding("qwen2", max_window_layers=4, use_sliding_window=True),
        4 * FULL + 8 * WINDOW,
    ),
    "alternating": (sliding("gemma2"), 6 * FULL + 6 * WINDOW),
    "a window said twice": (sliding("gemma2", sliding_window_size=1024), 6 * FULL + 6 * WINDOW),
    "a stated pattern": (sliding("gemma3_text", sliding_window_pattern=4), 3 * FULL + 9 * WINDOW),
    "chunks": (model("llama4_text", attention_chunk_size=1024), 3 * FULL + 9 * WINDOW),
    "a text model with its defaults left out": (
        {
            "model_type": "gemma3",
            "num_hidden_layers": 99,
            "text_config": {"num_hidden_layers": 12, "sliding_window": 1024},
        },
        2 * FULL + 10 * WINDOW,
    ),
    "wider global layers": (
        sliding("gemma4_text", attention_k_eq_v=True, num_global_key_value_heads=1),
        2 * FULL // 2 + 10 * WINDOW,
    ),
    "shared caches": (sliding("gemma3n_text", num_kv_shared_layers=7), FULL + 4 * WINDOW),
    "changes by layer": (dense(12, per_layer_config={"03": {"head_dim": 256}}), 13 * FULL),
    "delta net": (model("qwen3_next", **DELTA_NET), 3 * FULL + 9 * MAMBA_2),
    "listed layers": (
        model("qwen3_5_text", layer_types=["linear_attention", "full_attention"] * 6, **DELTA_NET),
        6 * FULL + 6 * MAMBA_2,
    ),
    "Jamba": (model("jamba", mamba_d_state=16), FULL + 11 * MAMBA_1),
    "Bamba": (model("bamba", attn_layer_indices=[3, 9], mamba_d_state=16), 2 * FULL + 10 * MAMBA_1),
    "Nemotron-H": (
        model("nemotron_h", hybrid_override_pattern="M-M*E-" * 2, **NEMOTRON),
        2 * FULL + 4 * MAMBA_2,
    ),
    "both in each layer": (model("falcon_h1", mamba_d_state=16), 12 * (FULL + MAMBA_1)),
    "convolutions": (model("lfm2", full_attn_idxs=[2], conv_L_cache=3), FULL + 11 * 4096 * 2 * 4),
    "a hybrid's config with attention alone": (
        model("granitemoehybrid", layer_types=["attention"] * 12, mamba_d_state=16),
        12 * FULL,
    ),
    "MiniMax with attention alone": (model("minimax_m2", attn_type_list=[1] * 12), 12 * FULL),
    "GGUF": (gguf(), 12 * FULL),
    "GGUF heads by layer": (gguf("deci", {"attention.head_count_kv": [8, 0, 4] * 4}), 6 * FULL),
    "GGUF key and value": (gguf(settings={"attention.key_length": 384}), 24 * FULL),
    "GGUF draft layers": (gguf(settings={"nextn_predict_layers": 1}), 11 * FULL),
    "GGUF latent": (gguf("deepseek2", LATENT | LATENT_KEY), 12 * 8192 * 1152),
    "GGUF PLM": (gguf("plm", PLM), 30 * FULL),
    "GGUF PLM with every latent key": (gguf("plm", PLM | LATENT_KEY), 30 * FULL),
    "GGUF MiniCPM3": (gguf("minicpm3", PLM), 30 * FULL),
    "GGUF implied pattern": (gguf("gemma3", SLIDES), 2 * FULL + 10 * WINDOW),
    "GGUF listed pattern": (
        gguf(
            "gemma4",
            SLIDES
            | {"attention.sliding_window_pattern": [True, True, False] * 4}
            | {"attention.key_length_swa": 384, "attention.shared_kv_layers": 3},
        ),
        3 * FULL + 12 * WINDOW,
    ),
    "GGUF delta net": (gguf("qwen35", SSM), 3 * FULL + 9 * MAMBA_2),
    "GGUF Nemotron-H": (
        gguf(
            "nemotron_h",
            SSM | {"attention.head_count_kv": [0, 0, 8] * 4, "feed_forward_length": [0, 9, 0] * 4},
        ),
        4 * FULL + 4 * MAMBA_2,
    ),
    "GGUF both in each layer": (gguf("falcon-h1", SSM), 12 * (FULL + MAMBA_2)),
}


@pytest.mark.parametrize("name", SEQUENCE_BYTES)
def test_the_cache_of_one_sequence(run, name):
    described, size = SEQUENCE_BYTES[name]
    result = run(described)
    assert (result["sequence_bytes"], result["notes"]) == (size, [])


@pytest.mark.parametrize(
    ("described", "size", "note"),
    [
        (model("novel"), 12 * FULL, "the model type 'novel' is unknown"),
        (gguf("novel"), 12 * FULL, "the model type 'novel' is unknown"),
        (sliding("llama"), 12 * FULL, "does not say in which layers"),
        (gguf("phi3", SLIDES), 12 * FULL, "does not say in which layers"),
        (sliding("novel", layer_types=["sliding_attention"] * 12), 12 * FULL, "counted in full"),
        (model("novel", num_kv_shared_layers=10), 12 * FULL, "counted in full"),
        (gguf("novel", SLIDES | {"attention.sliding_window_pattern": 6}), 12 * FULL, "in full"),
        (gguf("novel", {"attention.shared_kv_layers": 10}), 12 * FULL, "counted in full"),
        (gguf("novel", PLM | LATENT_KEY), 30 * FULL, "counted in full"),
        (model("llama", torch_dtype="float32"), 12 * FULL, "saved in 32 bits"),
    ],
    ids=range(10),
)
def test_a_doubt_is_said(run, described, size, note):
    result = run(described)
    assert result["sequence_bytes"] == size
    assert note in "".join(result["notes"])


UNKNOWN = {
    "indexed_attention": dense(2, layer_types=["full_attention", "indexed_attention"]),
    "index_topk": model("deepseek_v32", kv_lora_rank=512, qk_rope_head_dim=64, index_topk=2048),
    "mamba_d_state": model("novel", mamba_d_state=16),
    "state of unknown size": model("novel", full_attention_interval=4),
    "a recurrent state": model("qwen3_next"),
    "recurrent state of": model("", layer_types=["linear_attention", "full_attention"] * 6),
    "of unknown size": gguf("qwen35"),
    "unknown size": gguf("novel", {"attention.head_count_kv": [0, 0, 8] * 4}),
    "kv_lora_rank in novel": model("novel", kv_lora_rank=512, qk_rope_head_dim=64),
    "'plm'": model("plm", kv_lora_rank=512, qk_rope_head_dim=64),
    "longcat-flash": gguf("longcat-flash"),
    "attn_type_list": model("minimax", attn_type_list=[0, 1] * 6),
    "sliding_window_size": model("novel", sliding_window_size=512),
    "longcat_flash": model("longcat_flash", kv_lora_rank=512, qk_rope_head_dim=64),
    "mimo_v2_flash": sliding("mimo_v2_flash", layer_types=["sliding_attention"] * 12),
    "block_configs": model("nemotron-nas", block_configs=[{}]),
    "is_encoder_decoder": model("t5", is_encoder_decoder=True),
    "BertModel": model("bert", architectures=["BertModel"]),
    "num_attention_heads": {"model_type": "mamba", "num_hidden_layers": 2, "hidden_size": 768},
    "wkv.head_size": gguf("rwkv7", {"wkv.head_size": 64}),
    "attention.indexer.top_k": gguf("glm-dsa", {"attention.indexer.top_k": 2048}),
    "no layer has attention": gguf("mamba", SSM | {"attention.head_count": 0}),
    "'novel'": gguf("novel", SSM),
    "'bert'": gguf("bert", {"attention.causal": False}),
}


@pytest.mark.parametrize("sign", UNKNOWN)
def test_an_unknown_kind_is_not_guessed(run, sign):
    result = run(UNKNOWN[sign], code=2)
    assert sign in result.stderr
    assert "unknown" in result.stderr
    assert not result.stdout
