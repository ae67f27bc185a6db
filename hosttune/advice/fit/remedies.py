"""What would make a model fit. Each remedy is enough by itself."""

from dataclasses import dataclass, replace

from hosttune.advice.fit.estimate import BLOCK_BYTES, BY_HEADS, Estimate, estimate
from hosttune.advice.fit.hardware import Cards, Ram
from hosttune.advice.fit.model import Model

MOST_CARDS_PROPOSED = 64


@dataclass(frozen=True)
class Remedies:
    """A remedy that would not help is None."""

    gpus: int | None
    gpus_by_heads: int | None
    kv_dtype: str | None
    context: int | None
    smallest_kv_dtype: str | None  # where it helps only together with a shorter context
    context_with_smallest: int | None
    host_bytes: int
    host_total_bytes: int | None
    host_available_bytes: int | None
    host_has_it: bool | None


def remedies(model: Model, failed: Estimate, cards: Cards, ram: Ram) -> Remedies:
    setup = failed.setup
    counts = () if cards.is_apu else range(setup.gpus + 1, MOST_CARDS_PROPOSED + 1)
    wider = [tried for n in counts if (tried := estimate(model, replace(setup, gpus=n))).fits]
    by_heads = [tried for tried in wider if tried.split == BY_HEADS]
    smaller = [
        estimate(model, replace(setup, kv_dtype=name))
        for name in (("q8_0", "q4_0") if model.is_gguf else ("fp8",))
        if BLOCK_BYTES[name] < BLOCK_BYTES[setup.kv_dtype]
    ]
    kv_dtype = next((tried.setup.kv_dtype for tried in smaller if tried.fits), None)
    both = smaller[-1] if smaller and not kv_dtype and smaller[-1].tokens else None
    on_cards = max(0, failed.room + model.weights)
    host_bytes = model.weights + failed.sequence_bytes - on_cards
    shared = cards.number * cards.shared
    return Remedies(
        gpus=wider[0].setup.gpus if wider else None,
        gpus_by_heads=by_heads[0].setup.gpus if by_heads else None,
        kv_dtype=kv_dtype,
        context=failed.tokens or None,
        smallest_kv_dtype=both.setup.kv_dtype if both else None,
        context_with_smallest=both.tokens if both else None,
        host_bytes=host_bytes,
        host_total_bytes=ram.total,
        host_available_bytes=ram.available,
        host_has_it=None if ram.total is None else host_bytes + shared < ram.total,
    )
