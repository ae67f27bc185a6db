"""The estimate of `fit` in words: the answer, the sum behind it, and what to do."""

from collections.abc import Iterator, Sequence

from hosttune.advice.fit.estimate import BLOCK, BLOCK_BYTES, BY_HEADS, Estimate, LayerGroup
from hosttune.advice.fit.model import Model
from hosttune.advice.fit.remedies import Remedies
from hosttune.cli.figures import columns
from hosttune.quantities import counted, format_size


def lines(
    model: Model, whole: Estimate, replica: Estimate, advice: Remedies | None, notes: Sequence[str]
) -> Iterator[str]:
    setup = whole.setup
    cards = f"{counted(setup.gpus, 'card')} of {format_size(setup.vram)}"
    if whole.fits:
        yield f"Estimate: it fits on {cards}, with {_capacity(whole)}."
    else:
        yield f"Estimate: it does not fit on {cards}, with a context of {setup.context:,} tokens."
    yield from _placement(whole, replica)
    yield ""
    yield from (f"  {row}" for row in columns([*_memory(model, whole)], left=(0, 2)))
    yield ""
    yield from (f"  {row}" for row in columns([*_cache(model, whole)], left=(0, 2)))
    if setup.usable <= setup.gpus * setup.overhead:
        yield from ("", "The overhead alone fills each card, so check --overhead and --vram.")
    elif advice:
        yield from ("", "Any one of these would make it fit:")
        yield from (f"  {line}" for line in _remedies(model, advice))
    if notes:
        yield ""
    yield from (f"note: {note}" for note in notes)


def _capacity(result: Estimate) -> str:
    sequences = f"{counted(result.sequences, 'sequence')} of {result.setup.context:,}"
    return f"{counted(result.tokens, 'token')} of cache: {sequences}"


def _placement(whole: Estimate, replica: Estimate) -> Iterator[str]:
    if not whole.split or not whole.fits:
        return
    parallel = "tensor" if whole.split == BY_HEADS else "pipeline"
    how = f"by {whole.split} ({parallel} parallel)"
    if replica.fits:
        yield f"That is with the model split {how}."
        yield f"One replica for each card would do too, each with {_capacity(replica)}."
    else:
        yield f"It must be split {how}: one replica for each card would not fit."


def _memory(model: Model, result: Estimate) -> Iterator[Sequence[str]]:
    setup, overhead = result.setup, result.setup.gpus * result.setup.overhead
    each = f"{setup.gpus} x {format_size(setup.vram)} x {setup.utilization:g}"
    yield "  usable memory", format_size(setup.usable), each
    yield "- overhead", format_size(overhead), f"{setup.gpus} x {format_size(setup.overhead)}"
    if result.uneven:
        layers = f"{counted(model.cache.layers, 'layer')} do not divide by {setup.gpus}"
        yield "- uneven split", format_size(result.uneven), layers
    yield "- weights", format_size(model.weights), ""
    sign = "-" if result.room < 0 else ""
    yield "= left for the cache", sign + format_size(abs(result.room)), ""


def _cache(model: Model, result: Estimate) -> Iterator[Sequence[str]]:
    setup = result.setup
    element = f"{BLOCK_BYTES[setup.kv_dtype] / BLOCK:g} B ({setup.kv_dtype})"
    for group in result.groups:
        attention, kept = group.attention, group.tokens_kept(setup.context)
        heads = "" if attention.is_latent else f"{counted(attention.heads, 'head')} x "
        shape = f"{heads}({attention.key} + {attention.value})"
        copies = f" x {group.copies} copies" if group.copies > 1 else ""
        product = f"{counted(group.layers, 'layer')} x {shape} x {element}{copies}"
        each = f"{kept:,} tokens x {group.token_bytes:,} B: {product}"
        yield f"+ {_kind(group)}", format_size(kept * group.token_bytes), each
    if states := model.cache.states:
        each = f"{counted(len(states), 'layer')} x {states[0]:,} B"
        yield "+ recurrent state", format_size(result.state_bytes), each
    yield "= one sequence", format_size(result.sequence_bytes), ""


def _kind(group: LayerGroup) -> str:
    if group.attention.window:
        return "sliding window"
    return "latent attention" if group.attention.is_latent else "full attention"


def _remedies(model: Model, advice: Remedies) -> Iterator[str]:
    if advice.gpus and advice.gpus_by_heads not in (None, advice.gpus):
        yield f"more cards: --gpus {advice.gpus}, or {advice.gpus_by_heads} to split it by heads"
    elif advice.gpus:
        yield f"more cards: --gpus {advice.gpus}"
    if advice.kv_dtype:
        yield f"a smaller cache type: --kv-dtype {advice.kv_dtype}"
    if advice.context:
        yield f"a shorter context: --context {advice.context}"
    if advice.smallest_kv_dtype:
        options = f"--kv-dtype {advice.smallest_kv_dtype} --context {advice.context_with_smallest}"
        yield f"a smaller cache type and a shorter context: {options}"
    what = "the weights" if advice.host_bytes <= model.weights else "the weights and the cache"
    yield f"{format_size(advice.host_bytes)} of {what} in host RAM; {_host(advice)}"


def _host(advice: Remedies) -> str:
    total, available = advice.host_total_bytes, advice.host_available_bytes
    if total is None:
        return "this machine's RAM is not known, so give --ram"
    if not advice.host_has_it:
        return f"this machine does not have it ({format_size(total)} in all)"
    if available is not None and available < advice.host_bytes:
        return f"this machine has {format_size(total)}, but only {format_size(available)} is free"
    return f"this machine has it ({format_size(total)} in all)"
