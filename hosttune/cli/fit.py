from dataclasses import asdict, replace

import click

from hosttune.advice.fit import arguments
from hosttune.advice.fit.estimate import BY_LAYERS, Estimate, Setup, estimate
from hosttune.advice.fit.hardware import Cards, Ram, read_cards, read_ram
from hosttune.advice.fit.model import Model
from hosttune.advice.fit.reading import read_model
from hosttune.advice.fit.remedies import remedies
from hosttune.cli.fit_text import lines
from hosttune.cli.options import (
    Parsed,
    format_option,
    machine_option,
    open_machine,
    unread_config_option,
)
from hosttune.cli.output import print_json, say
from hosttune.errors import Exit

CONTEXT_IF_UNSTATED = 4096
MOST_CARDS = 1024
SIZE = Parsed("size", arguments.parse_memory)


@click.command("fit")
@click.argument("path", metavar="MODEL", type=click.Path(readable=False))
@click.option(
    "--context",
    type=Parsed("tokens", arguments.parse_context),
    help="The tokens in one sequence: else the most that the model allows.",
)
@click.option(
    "--kv-dtype",
    type=Parsed("type", arguments.parse_kv_dtype),
    default="fp16",
    help="The cache's type, such as fp8 or q8_0: else fp16.",
)
@click.option("--weights", type=SIZE, help="The weights' size: else from the model's files.")
@click.option("--vram", type=SIZE, help="Each card's memory: else this machine's.")
@click.option(
    "--gpus",
    type=click.IntRange(1, MOST_CARDS),
    metavar="N",
    help="How many cards: else this machine's, or one with --vram.",
)
@click.option(
    "--utilization",
    type=Parsed("share", arguments.parse_utilization),
    default="0.92",
    help="The share of each card that the server may use: else 0.92.",
)
@click.option(
    "--overhead",
    type=Parsed("size", arguments.parse_overhead),
    default="3GB",
    help="What the server itself needs on each card: else 3GB.",
)
@click.option("--ram", type=SIZE, help="The host's RAM: else this machine's.")
@unread_config_option
@machine_option
@format_option()
def command(
    path: str,
    context: int | None,
    kv_dtype: str,
    weights: int | None,
    vram: int | None,
    gpus: int | None,
    utilization: float,
    overhead: int,
    ram: int | None,
    machine_path: str | None,
    output: str,
) -> int:
    """Estimate whether a model fits on the cards, and how much context is left.

    MODEL is a model's folder, its config.json or a GGUF file. Only headers are read.
    """
    notes: list[str] = []
    model = read_model(path, weights, notes)
    machine = open_machine(machine_path)
    context = _context(model, context, notes)

    def setup_on(cards: Cards) -> Setup:
        return Setup(context, kv_dtype, cards.number, cards.vram, utilization, overhead)

    def rank(cards: Cards) -> tuple[bool, int]:
        result = estimate(model, setup_on(cards))
        return result.fits, result.room

    cards = Cards(gpus or 1, vram) if vram else read_cards(machine, gpus, rank, notes)
    setup = setup_on(cards)
    whole, replica = estimate(model, setup), estimate(model, replace(setup, gpus=1))
    if any(group.copies > 1 for group in whole.groups):
        tokens = estimate(model, setup, BY_LAYERS).tokens
        if tokens:
            notes.append(
                f"a split by layers would keep one copy of the cache, and leave {tokens:,} tokens"
            )
    advice = None
    if not whole.fits:
        advice = remedies(model, whole, cards, Ram(ram, None) if ram else read_ram(machine.files))
    code = int(Exit.OK if whole.fits else Exit.FINDINGS)
    if output == "json":
        fields = {"exit_code": code, **_answer(whole), **_sum(model, whole)}
        fields |= {"replica": _answer(replica), "would_fit": advice and asdict(advice)}
        print_json(None, fields | {"notes": notes})
    else:
        for line in lines(model, whole, replica, advice, notes):
            say(line)
    return code


def _context(model: Model, asked: int | None, notes: list[str]) -> int:
    longest = model.cache.context
    if not asked and not longest:
        notes.append(f"the model names no context, so {CONTEXT_IF_UNSTATED:,} tokens are assumed")
    if asked and 0 < longest < asked:
        notes.append(f"the model is set up for at most {longest:,} tokens in a sequence")
    return asked or longest or CONTEXT_IF_UNSTATED


def _answer(result: Estimate) -> dict[str, object]:
    return {"fits": result.fits, "tokens": result.tokens, "sequences": result.sequences}


def _sum(model: Model, result: Estimate) -> dict[str, object]:
    setup = result.setup
    return {
        "weights_bytes": model.weights,
        "kv_bytes_per_token": result.token_bytes,
        "state_bytes": result.state_bytes,
        "sequence_bytes": result.sequence_bytes,
        "cache_bytes": result.room,
        "context": setup.context,
        "kv_dtype": setup.kv_dtype,
        "gpus": setup.gpus,
        "vram_bytes": setup.vram,
        "utilization": setup.utilization,
        "overhead_bytes": setup.overhead,
        "split": result.split,
    }
