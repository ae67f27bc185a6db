"""The sum of `fit`, its advice, and the cards that it takes from the machine."""

from dataclasses import replace

import pytest

from hosttune.machine import pci
from hosttune.machine.live.nvml import Nvml
from hosttune.machine.snapshot import record_machine
from tests.fast.fit_models import EXACT, GB, dense, gguf, save_config, save_sparse

GIB = 1 << 30
LATENT = dense(10, kv_lora_rank=512, qk_rope_head_dim=64)
HYBRID = dense(32, full_attention_interval=4, mamba_d_state=16)
LONG = dense(32, max_position_embeddings=32768)


@pytest.fixture
def fit(box, tmp_path):
    """fit(config, options) is the JSON, and fit.text(...) is the text."""

    def words(config, options):
        return "fit", save_config(tmp_path / "model", config), *options.split()

    def run(config, options, *more, code=0):
        return box.json(*words(config, options), *more, code=code)

    def text(config, options, *more, code=0):
        return box.run(*words(config, options), *more, code=code).output

    run.text = text
    return run


def set_cards(box, *sizes):
    first = box.recording().gpus[0]
    box.replace(gpus=[replace(first, uuid=f"GPU-{n}", memory=s) for n, s in enumerate(sizes)])


def add_amd_card(box, bus, size):
    box.put({f"{pci.PCI}/0000:{bus}:00.0/mem_info_vram_total": f"{size}\n"})


@pytest.mark.parametrize(
    ("layers", "options", "tokens"),
    [
        (40, "--weights 16GB --vram 40GB", 250_000),
        (80, "--weights 141GB --vram 85GB --gpus 2", 140_000),
        (80, "--weights 70GB --vram 85GB --gpus 2", 570_000),
    ],
)
def test_the_reference_models(fit, layers, options, tokens):
    result = fit(dense(layers), f"{options} --kv-dtype fp8 --utilization 1 --overhead 3GB")
    assert result["fits"]
    assert result["kv_bytes_per_token"] == layers * 2 * 8 * 128
    assert result["tokens"] == pytest.approx(tokens, rel=0.03)
    assert result["tokens"] == result["cache_bytes"] // result["kv_bytes_per_token"]
    assert result["sequences"] == result["tokens"] // 8192


def test_the_text_calls_it_an_estimate_and_shows_the_sum(fit):
    options = "--weights 20GiB --overhead 2GiB --utilization 75% --context 32k"
    answer, placement, _, *rows = fit.text(LONG, options).splitlines()
    assert answer.startswith("Estimate: it fits")
    assert all(part in answer for part in ("2 cards of 32 GiB", "196,608 tokens", "6 sequences"))
    assert "must be split by heads" in placement
    assert rows == [
        "    usable memory       48 GiB  2 x 32 GiB x 0.75",
        "  - overhead             4 GiB  2 x 2 GiB",
        "  - weights             20 GiB",
        "  = left for the cache  24 GiB",
        "",
        "  + full attention  4 GiB  32,768 tokens x 131,072 B: "
        "32 layers x 8 heads x (128 + 128) x 2 B (fp16)",
        "  = one sequence    4 GiB",
    ]


def test_a_replica_for_each_card(fit):
    result = fit(dense(32), "--weights 30GiB", *EXACT)
    assert result["replica"] == {"fits": True, "tokens": 16384, "sequences": 2}
    assert "each card would do too, each with 16,384" in fit.text(
        dense(32), "--weights 30GiB", *EXACT
    )


def test_it_fits_only_if_one_whole_sequence_does(fit):
    options = "--weights 1GiB --vram 2GiB --context"
    assert fit(dense(32), f"{options} 8192", *EXACT)["sequences"] == 1
    result = fit(dense(32), f"{options} 8193", *EXACT, code=1)
    assert (result["fits"], result["tokens"], result["sequences"]) == (False, 8192, 0)
    (note,) = result["notes"]
    assert "at most 8,192 tokens" in note


def test_a_window_is_paid_for_by_each_sequence(fit):
    config = dense(
        32, layer_types=["sliding_attention", "full_attention"] * 16, sliding_window=1024
    )
    # A sequence takes 512 + 64 MiB. The 320 MiB that three leave hold the window and 4,096 tokens.
    result = fit(config, "--weights 1GiB --vram 3GiB", *EXACT)
    assert (result["sequences"], result["tokens"]) == (3, 3 * 8192 + 4096)


@pytest.mark.parametrize(
    ("config", "gpus", "split", "per_token"),
    [
        (dense(10), 8, "heads", 40960),
        (dense(10), 16, "heads", 2 * 40960),
        (dense(10), 3, "layers", 40960),
        (LATENT, 1, None, 11520),
        (LATENT, 4, "heads", 4 * 11520),
    ],
)
def test_a_split_copies_the_heads_that_it_cannot_divide(fit, config, gpus, split, per_token):
    result = fit(config, f"--weights 1GB --gpus {gpus}")
    assert (result["split"], result["kv_bytes_per_token"]) == (split, per_token)


def test_the_card_with_the_most_layers_fills_first(fit):
    # Of 10 layers of 1 GB, one of three cards holds 4.
    options = "--weights 10GB --gpus 3 --context 1 --vram"
    assert "- uneven split" in fit.text(dense(10), f"{options} 3.9GB", *EXACT, code=1)
    assert fit(dense(10), f"{options} 5GB", *EXACT)["tokens"] == GB // (4 * 4096)


def test_nothing_is_proposed_for_cards_that_the_overhead_fills(fit):
    text = fit.text(dense(10), "--weights 1GB --vram 2GB", code=1)
    assert "overhead alone fills each card" in text and "host RAM" not in text


def test_a_split_by_layers_keeps_one_copy(fit, box, tmp_path):
    (note,) = fit(LATENT, "--weights 2GB --vram 2GB --gpus 2", *EXACT)["notes"]
    assert note.endswith(f"leave {2 * GB // 11520:,} tokens")
    path = save_sparse(tmp_path / "m.gguf", gguf(settings={"attention.head_count_kv": 1}), GB)
    result = box.json("fit", path)
    assert (result["split"], result["kv_bytes_per_token"]) == ("layers", 12 * 512)


@pytest.mark.parametrize("config", [dense(32), LATENT, HYBRID])
@pytest.mark.parametrize("weights", ["23.9GiB", "22GiB", "90GiB"])
def test_each_remedy_is_enough_and_no_more_than_enough(fit, config, weights):
    options = f"--weights {weights} --vram 24GiB --context 256k " + " ".join(EXACT)
    result = fit(config, options, code=1)
    advice = result["would_fit"]
    fit(config, f"{options} --gpus {advice['gpus']}")
    fit(config, f"{options} --gpus {advice['gpus'] - 1}", code=1)
    assert fit(config, f"{options} --gpus {advice['gpus_by_heads']}")["split"] == "heads"
    fit(config, f"{options} --kv-dtype fp8", code=0 if advice["kv_dtype"] else 1)
    fit(config, f"{options} --context {(advice['context'] or 0) + 1}", code=1)
    if advice["context"]:
        fit(config, f"{options} --context {advice['context']}")
    if advice["smallest_kv_dtype"]:
        fit(config, f"{options} --kv-dtype fp8 --context {advice['context_with_smallest']}")
    assert advice["host_bytes"] == result["weights_bytes"] + result["sequence_bytes"] - 24 * GIB


def test_the_remedies_in_words(fit):
    text = fit.text(LONG, "--weights 22GiB --vram 24GiB --context 32k", *EXACT, code=1)
    assert "does not fit on 1 card of 24 GiB" in text
    *options, in_ram = text.splitlines()[-4:]
    wanted = ["--gpus 2", "--kv-dtype fp8", "--context 16384"]
    assert [line.partition(": ")[2] for line in options] == wanted
    assert "2 GiB of the weights" in in_ram
    assert "give --ram" in in_ram


@pytest.mark.parametrize(
    ("total", "free", "option", "has_it", "words"),
    [
        (64, 60, "", True, "this machine has it (64 GiB in all)"),
        (64, 10, "", True, "this machine has 64 GiB, but only 10 GiB is free"),
        (32, 30, "", False, "this machine does not have it (32 GiB in all)"),
        (32, 30, "--ram 1TiB", True, "this machine has it (1024 GiB in all)"),
    ],
)
def test_whether_the_host_has_the_ram(fit, box, total, free, option, has_it, words):
    box.put({"/proc/meminfo": f"MemTotal:  {total << 20} kB\nMemAvailable:  {free << 20} kB\n"})
    case = dense(32), f"--weights 100GiB {option}", *EXACT
    assert fit(*case, code=1)["would_fit"]["host_has_it"] is has_it
    assert f"37 GiB of the weights in host RAM; {words}" in fit.text(*case, code=1)


@pytest.mark.parametrize(
    ("nvidia", "amd", "options", "expected", "note"),
    [
        ([32, 32], [], "", (2, 32), ""),
        ([32, 32], [], "--gpus 1", (1, 32), ""),
        ([32, 32], [], "--gpus 4", (4, 32), "only 2 of the 4 cards"),
        ([32, 32], [], "--vram 80GiB", (1, 80), ""),
        ([16, 24], [], "", (2, 16), "cards differ (16 GiB, 24 GiB)"),
        ([8, 24], [], "", (1, 24), "cards differ"),
        ([8, 24], [], "--gpus 2", (2, 8), "cards differ"),
        ([32, 0], [], "", (1, 32), "GPU 1: its memory is not known"),
        ([32, 32], [2], "", (2, 32), "cards differ"),
        ([], [2, 24, 24], "", (2, 24), "cards differ"),
    ],
)
def test_the_cards_come_from_the_machine(fit, box, nvidia, amd, options, expected, note):
    set_cards(box, *(size * GIB for size in nvidia))
    for bus, size in enumerate(amd, start=10):
        add_amd_card(box, bus, size * GIB)
    result = fit(dense(2), f"--weights 1GB {options}")
    assert (result["gpus"], result["vram_bytes"] / GIB) == expected
    assert note in result["notes"][0] if note else not result["notes"]


def test_without_cards_that_tell_their_memory_it_asks_for_it(fit, box):
    set_cards(box, 0, 0)
    assert "memory is not known; give each card's" in fit.text(dense(2), "--weights 1GB", code=3)
    box.replace(gpus=None)
    add_amd_card(box, 10, 2 * GIB)
    assert "no NVIDIA driver; give each card's" in fit.text(dense(2), "--weights 1GB", code=3)
    box.put({path: None for path in box.recording().files if path.startswith(pci.PCI)})
    assert "no NVIDIA or AMD card" in fit.text(dense(2), "--weights 1GB", code=2)
    assert fit(dense(2), "--weights 1GB --vram 8GB")["fits"]


def test_a_snapshot_keeps_the_memory_of_cards_and_host(fit, box):
    add_amd_card(box, 10, 192 * GIB)
    box.put({"/proc/meminfo": "MemTotal:  1048576 kB\n"})
    box.save(record_machine(box.machine(), [], [])[0])
    result = fit(dense(2), "--weights 1TB", code=1)
    assert (result["vram_bytes"], result["would_fit"]["host_total_bytes"]) == (192 * GIB, GIB)
    assert "(32 GiB, 32 GiB, 192 GiB)" in result["notes"][0]


PYNVML = """
from types import SimpleNamespace
class NVMLError(Exception): value = 3
def unsupported(n): raise NVMLError
def nvmlInit(): pass
nvmlShutdown = nvmlInit
def nvmlDeviceGetCount(): return 2
nvmlDeviceGetHandleByIndex, nvmlDeviceGetUUID, nvmlDeviceGetName = int, str, str
def nvmlDeviceGetPciInfo(n): return SimpleNamespace(domain=0, bus=n, device=0)
NVML_TEMPERATURE_GPU = 0
def nvmlDeviceGetTemperature(n, sensor): raise NVMLError
nvmlDeviceGetPersistenceMode = nvmlDeviceGetPowerManagementLimit = unsupported
NVML_CLOCK_GRAPHICS, nvmlDeviceGetSupportedMemoryClocks = 0, unsupported
nvmlDeviceGetClockInfo = nvmlDeviceGetMaxClockInfo = nvmlDeviceGetTemperature
def nvmlDeviceGetMemoryInfo(n): return unsupported(n) if n else SimpleNamespace(total=80 << 30)
"""


def test_the_driver_is_asked_for_memory_only_on_request(tmp_path, monkeypatch):
    (tmp_path / "pynvml.py").write_text(PYNVML)
    monkeypatch.syspath_prepend(tmp_path)
    port = Nvml(lambda: False)
    assert [(c.memory, c.error) for c in port.read(with_memory=True)] == [(80 * GIB, ""), (0, "")]
    assert [card.memory for card in port.read()] == [0, 0]


@pytest.mark.parametrize(
    ("option", "typed", "field", "value"),
    [
        ("--context", " 4K", "context", 4096),
        ("--context", "32,768", "context", 32768),
        ("--kv-dtype", "FP8_E4M3", "kv_bytes_per_token", 4096),
        ("--kv-dtype", "bfloat16", "kv_bytes_per_token", 8192),
        ("--kv-dtype", "Q8_0", "kv_bytes_per_token", 4352),
        ("--kv-dtype", "q4_0", "kv_bytes_per_token", 2304),
        ("--utilization", "90 %", "utilization", 0.9),
        ("--overhead", "0 gb", "overhead_bytes", 0),
        ("--vram", "79.5 gb", "vram_bytes", 79_500_000_000),
    ],
)
def test_options_as_people_type_them(fit, option, typed, field, value):
    assert fit(dense(2), "--weights 1GB", option, typed)[field] == value


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--context 0", "32768 or 32k"),
        ("--context 32.768", "32768 or 32k"),
        ("--kv-dtype int3", "did you mean int8"),
        ("--kv-dtype small", "the types are"),
        ("--utilization 90", "0.9 or 90%"),
        ("--utilization nan", "0.9 or 90%"),
        ("--vram 24", "has no unit"),
        ("--vram 0GB", "above 0"),
        ("--gpus 0", "--gpus"),
    ],
)
def test_bad_options_are_refused_with_their_fix(fit, options, words):
    assert words in fit.text(dense(2), f"--weights 1GB {options}", code=2)


def test_a_model_cannot_drive_the_terminal(fit):
    config = dense(2, model_type="x\x1b[2J\nEstimate")
    assert "'x\\x1b[2J\\nEstimate' is unknown" in fit.text(config, "--weights 1GB")


STRIX_HALO, RADEON, MI300A = "0x1586", "0x744c", "0x74a0"


def add_amd_gpu(box, bus, device, own, shared):
    add_amd_card(box, bus, own * GIB)
    folder = f"{pci.PCI}/0000:{bus}:00.0"
    box.put(
        {f"{folder}/device": f"{device}\n", f"{folder}/mem_info_gtt_total": f"{shared * GIB}\n"}
    )
    box.put({"/proc/meminfo": f"MemTotal:  {120 << 20} kB\n"})


@pytest.mark.parametrize(
    ("nvidia", "amd", "expected"),
    [
        ([], [(STRIX_HALO, 1, 100)], (1, 100)),
        ([], [(STRIX_HALO, 64, 30)], (1, 64)),
        ([], [(STRIX_HALO, 1, 500)], (1, 120)),
        ([], [(RADEON, 24, 60)], (1, 24)),
        ([], [(STRIX_HALO, 16, 60), (RADEON, 16, 60)], (1, 16)),
        ([12], [(STRIX_HALO, 1, 60)], (1, 12)),
        ([6, 11], [], (1, 11)),
        ([], [(MI300A, 0, 90)], (1, 90)),
        ([], [(MI300A, 0, 100)] * 4, (4, 25)),
        ([], [(MI300A, 32, 60)] * 4, (4, 30)),
    ],
)
def test_the_gpus_that_leave_most_room_are_chosen(fit, box, nvidia, amd, expected):
    set_cards(box, *(size * GIB for size in nvidia))
    for bus, gpu in enumerate(amd, start=10):
        add_amd_gpu(box, bus, *gpu)
    result = fit(dense(2), "--weights 1GB")
    assert (result["gpus"], result["vram_bytes"] / GIB) == expected


def test_an_apu_gets_neither_more_cards_nor_its_own_ram_twice(fit, box):
    set_cards(box)
    add_amd_gpu(box, 10, STRIX_HALO, 1, 100)
    result = fit(dense(2), "--weights 150GiB", code=1)
    assert (result["would_fit"]["gpus"], result["would_fit"]["host_has_it"]) == (None, False)
    assert "shares this memory" in result["notes"][0]


def test_four_mi300a_divide_the_hosts_ram_and_a_snapshot_keeps_them(fit, box):
    set_cards(box)
    for bus in range(10, 14):
        add_amd_gpu(box, bus, MI300A, 0, 100)
        box.put({f"{pci.PCI}/0000:{bus}:00.0/mem_info_vram_total": None})
    box.save(record_machine(box.machine(), [], [])[0])
    result = fit(dense(2), "--weights 110GiB", code=1)
    assert (result["gpus"], result["would_fit"]["host_has_it"]) == (4, False)
    assert "shares this memory" in result["notes"][0]
    result = fit(dense(2), "--weights 1GB --gpus 2")
    assert (result["gpus"], result["vram_bytes"]) == (2, 25 * GIB)


def test_a_gguf_from_before_the_latent_cache_keeps_every_head(box, tmp_path):
    sizes = {"attention.head_count": 128, "attention.head_count_kv": 128, "block_count": 61}
    sizes |= {"attention.key_length": 192, "attention.value_length": 128}
    header = gguf("deepseek2", sizes | {"attention.kv_lora_rank": 512, "rope.dimension_count": 64})
    result = box.json("fit", save_sparse(tmp_path / "m.gguf", header, 30 * GB), code=1)
    assert result["kv_bytes_per_token"] == 4_997_120


def test_a_snapshot_keeps_what_an_apu_shares(fit, box):
    set_cards(box)
    add_amd_gpu(box, 10, STRIX_HALO, 1, 100)
    box.save(record_machine(box.machine(), [], [])[0])
    assert fit(dense(2), "--weights 1GB")["vram_bytes"] == 100 * GIB
