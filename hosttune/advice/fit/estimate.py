"""The sum: what the cards hold, less the overhead and the weights, is left for the cache."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass

from hosttune.advice.fit.model import Attention, Model

# llama.cpp's types pack 32 numbers with their scale, so sizes are counted in such blocks.
BLOCK = 32
BLOCK_BYTES = {
    "fp32": 128,
    "fp16": 64,
    "bf16": 64,
    "fp8": 32,
    "int8": 32,
    "q8_0": 34,
    "q5_1": 24,
    "q5_0": 22,
    "q4_1": 20,
    "q4_0": 18,
    "iq4_nl": 18,
}
BY_HEADS, BY_LAYERS = "heads", "layers"


@dataclass(frozen=True)
class Setup:
    context: int
    kv_dtype: str
    gpus: int
    vram: int  # of each card, as is the overhead
    utilization: float
    overhead: int

    @property
    def usable(self) -> int:
        return self.gpus * round(self.vram * self.utilization)


@dataclass(frozen=True)
class LayerGroup:
    """The layers that are alike, and what they keep on all the cards together."""

    attention: Attention
    layers: int
    copies: int
    token_bytes: int

    def tokens_kept(self, context: int) -> int:
        return min(context, self.attention.window or context)


@dataclass(frozen=True)
class Estimate:
    setup: Setup
    split: str | None  # None on one card
    groups: tuple[LayerGroup, ...]
    state_bytes: int
    uneven: int  # what stays empty because a card holds only whole layers
    room: int  # for the cache; below 0 where the weights do not fit

    @property
    def token_bytes(self) -> int:
        return sum(group.token_bytes for group in self.groups)

    @property
    def sequence_bytes(self) -> int:
        return self.bytes_for(self.setup.context)

    @property
    def sequences(self) -> int:
        return max(0, self.room) // self.sequence_bytes

    @property
    def fits(self) -> bool:
        return self.sequences > 0

    @property
    def tokens(self) -> int:
        """The whole sequences, and one shorter sequence in what they leave."""
        context, rest = self.setup.context, max(0, self.room) % self.sequence_bytes
        return self.sequences * context + bisect_right(range(1, context), rest, key=self.bytes_for)

    def bytes_for(self, tokens: int) -> int:
        return self.state_bytes + sum(s.token_bytes * s.tokens_kept(tokens) for s in self.groups)


def estimate(model: Model, setup: Setup, split: str | None = None) -> Estimate:
    split = split or _usual_split(model, setup.gpus)
    groups = []
    for attention, layers in Counter(model.cache.attention).items():
        # Every card needs a whole head, so a model with fewer heads than cards has them copied.
        copies = max(1, setup.gpus // attention.heads) if split == BY_HEADS else 1
        numbers = layers * attention.heads * (attention.key + attention.value) * copies
        token_bytes = -(-numbers * BLOCK_BYTES[setup.kv_dtype] // BLOCK)
        groups.append(LayerGroup(attention, layers, copies, token_bytes))
    free = setup.usable - setup.gpus * setup.overhead
    uneven = _uneven(max(0, free), model.cache.layers, setup.gpus) if split == BY_LAYERS else 0
    room = free - uneven - model.weights
    return Estimate(setup, split, tuple(groups), sum(model.cache.states), uneven, room)


def _uneven(free: int, layers: int, gpus: int) -> int:
    """The card with the most layers fills first."""
    places = -(-layers // gpus) * gpus
    return free * (places - layers) // places


def _usual_split(model: Model, gpus: int) -> str | None:
    """vLLM splits each layer by its heads where they divide evenly. llama.cpp deals out layers."""
    if gpus == 1:
        return None
    heads = {attention.heads for attention in model.cache.attention}
    is_even = not model.cache.query_heads % gpus and all(
        not n % gpus or not gpus % n for n in heads
    )
    return BY_HEADS if is_even and not model.is_gguf else BY_LAYERS
