"""A model, reduced to what takes memory."""

from dataclasses import dataclass

MOST_LAYERS = 1024
LONGEST_CONTEXT = 1 << 30
STATE_ELEMENT_BYTES = 4  # a recurrent state stays in 32 bits, whatever the type of the cache


@dataclass(frozen=True)
class Attention:
    """What one layer keeps for each token.

    A latent cache is one head, shared by all: a vector for the position, and one for the rest.
    """

    heads: int
    key: int  # the numbers in each head's key
    value: int
    window: int = 0  # the most tokens that it keeps, or 0 for all
    is_latent: bool = False


@dataclass(frozen=True)
class Cache:
    attention: tuple[Attention, ...]  # one for each layer that has a cache of its own
    states: tuple[int, ...]  # the bytes that each recurrent layer keeps for a sequence
    layers: int
    query_heads: int
    context: int  # the longest that the model allows, or 0 where it does not say


@dataclass(frozen=True)
class Model:
    cache: Cache
    weights: int
    is_gguf: bool


def recurrent_state(inner: int, size: int, groups: int, kernel: int) -> int:
    """Mamba and the gated delta net keep a matrix, and the last inputs of a convolution."""
    return (inner * size + max(0, kernel - 1) * (inner + 2 * groups * size)) * STATE_ELEMENT_BYTES


def convolution_state(hidden: int, kernel: int) -> int:
    return hidden * (kernel - 1) * STATE_ELEMENT_BYTES


def is_last_of(period: int, layer: int) -> bool:
    """Where kinds of layer take turns, full attention ends each period. A period of 0 has none."""
    return period > 0 and (layer + 1) % period == 0
