"""What a measurement shows, in plain words, and what it is too short or too idle to show."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace

from hosttune.advice.measure.model import (
    WAITS,
    Edit,
    Finding,
    LaneUse,
    Measurement,
    Spinner,
    Spread,
)
from hosttune.advice.measure.resize import Resizer
from hosttune.advice.measure.saturation import cores_needed, is_saturated, remedy, waits
from hosttune.errors import listed

SHORTEST_SECONDS = 10
IDLE_HOST_CORES = 0.5
IDLE_GPU_PERCENT = 5
BUSY_GPU_PERCENT = 60


def why_not_judged(measured: Measurement) -> str | None:
    """Says why the window is too short or too idle to judge, or None if it is neither."""
    if round(measured.seconds) < SHORTEST_SECONDS:
        return (
            f"the window was too short to judge: {measured.seconds:.0f} s, and findings need "
            f"{SHORTEST_SECONDS} s; measure for as long as a typical job takes"
        )
    if measured.used.p95 < IDLE_HOST_CORES:
        return (
            f"the window was too idle to judge: the whole host used {measured.used.mean:.2f} "
            "cores; measure while the usual work runs"
        )
    return None


def findings(measured: Measurement, resizer: Resizer | None) -> list[Finding]:
    if why_not_judged(measured):
        return []
    if not resizer:
        return [*_spinning_threads(measured)]
    oversized = [*_oversized_lanes(measured, resizer)]
    helped = {finding.evidence["waiting_lane"] for finding in oversized}
    starved = [*_starved_gpus(measured)]
    saturated = []
    for lane in _saturated(measured):
        if lane.name in helped:
            continue
        fix, edits = remedy(lane, measured, resizer)
        # A starved GPU's finding already says that its lane is saturated.
        own = next((n for n, finding in enumerate(starved) if finding.subject == lane.name), None)
        if own is None:
            saturated.append(_saturated_lane(lane, fix, edits))
        else:
            starved[own] = replace(starved[own], fix=fix, edits=edits)
    return [*oversized, *saturated, *_spinning_threads(measured), *starved]


def findings_without_edits(measured: Measurement) -> list[Finding]:
    """For lanes that the config no longer has as they were measured."""
    fix = "the lanes have changed since, so measure again before you edit"
    lanes = () if why_not_judged(measured) else _saturated(measured)
    return [_saturated_lane(lane, fix, ()) for lane in lanes]


def remarks(measured: Measurement) -> Iterator[str]:
    """Observations that are worth telling, but that do not prove a fault."""
    cpus_of = {lane.name: lane.cpus | lane.may_borrow for lane in measured.lanes if lane.cpus}
    strays = [
        t.name for t in measured.tenants if t.cpus and not t.cpus <= cpus_of.get(t.lane, t.cpus)
    ]
    if strays:
        names = listed(strays, most=5)
        yield f"counted in a lane, but free to run outside it: {names}; see `hosttune check`"
    if why_not_judged(measured):
        return
    for lane in measured.lanes:
        if lane.busy and (lane.waiting or 0) >= WAITS and not is_saturated(lane):
            yield f"{waits(lane)}; more cores would not help unless its tenants can use them"
    for lane in () if _saturated(measured) else filter(_is_oversized, measured.lanes):
        yield (
            f"lane {lane.name} peaked at {lane.used.peak:.2f} of its {lane.cores} cores, but no "
            "lane waited for them; it may only have been too idle to judge"
        )


def _saturated(measured: Measurement) -> list[LaneUse]:
    """The worst comes first."""
    return sorted(filter(is_saturated, measured.lanes), key=lambda lane: -(lane.waiting or 0))


def _is_oversized(lane: LaneUse) -> bool:
    """One that has lent its idle cores wastes none."""
    is_lending = lane.loan and lane.loan.cores
    return cores_needed(lane) <= lane.cores // 2 and not (is_saturated(lane) or is_lending)


def _saturated_lane(lane: LaneUse, fix: str, edits: Sequence[Edit]) -> Finding:
    borrowed = " and those it borrowed" if lane.used.p95 > len(lane.cpus) + 0.1 else ""
    return Finding(
        kind="saturated_lane",
        subject=str(lane.name),
        message=f"lane {lane.name} is saturated: its tenants used {lane.used.mean:.2f} of its "
        f"{len(lane.cpus)} CPUs{borrowed} (p95 {lane.used.p95:.2f}), and waited for one "
        f"{lane.waiting:.0%} of the time",
        evidence={"waiting": lane.waiting, "busy": lane.busy, "used": lane.used},
        fix=fix,
        edits=edits,
    )


def _oversized_lanes(measured: Measurement, resizer: Resizer) -> Iterator[Finding]:
    takers = _saturated(measured)
    donors = sorted(
        filter(_is_oversized, measured.lanes), key=lambda ln: cores_needed(ln) - ln.cores
    )
    for turn, donor in enumerate(donors if takers else ()):
        taker, used = takers[turn % len(takers)], donor.used
        choices = range(cores_needed(donor), donor.cores)
        fix, edits, moves = _oversized_fix(str(donor.name), str(taker.name), choices, resizer)
        yield Finding(
            kind="oversized_lane",
            subject=str(donor.name),
            message=(
                f"lane {donor.name} is far larger than its demand: it has {donor.cores} cores and "
                f"used {used.mean:.2f} (p95 {used.p95:.2f}, peak {used.peak:.2f}), "
                f"while {waits(taker)}"
            ),
            evidence={
                "cores": donor.cores,
                "used": used,
                "waiting_lane": taker.name,
                "waiting": taker.waiting,
                "busy": taker.busy,
                "move": moves,
            },
            fix=fix,
            edits=edits,
        )


def _oversized_fix(
    donor: str, taker: str, choices: range, resizer: Resizer
) -> tuple[str, Sequence[Edit], Sequence[Edit]]:
    """A loan comes first, since the donor then keeps its cores for a peak that was not seen."""
    mover = copy(resizer)
    keep, moves = mover.move(donor, taker, choices) or (choices[0], [])
    move = f"move {choices.stop - keep} of its {choices.stop} cores to lane {taker}"
    if loan := resizer.lend(donor, taker):
        how = " and ".join(f"`{edit.key}: {edit.value}` in lane {edit.lane}" for edit in moves)
        for_good = f"; or {move} for good, with {how}" if moves else ""
        return f"lend its idle cores to lane {taker}{for_good}", [loan], moves
    resizer.config = mover.config
    obstacle = "" if moves else "; their CPUs clock together, so the lanes need equal caps"
    return move + obstacle, moves, moves


def _spinning_threads(measured: Measurement) -> Iterator[Finding]:
    use = _gpu_use(measured)
    idle = {number for number, percent in use.items() if percent.p95 < IDLE_GPU_PERCENT}
    by_tenant: dict[str, list[Spinner]] = {}
    for spinner in measured.spinners:
        if spinner.gpus and idle.issuperset(spinner.gpus):
            by_tenant.setdefault(spinner.tenant, []).append(spinner)
    for tenant, threads in by_tenant.items():
        cards = sorted({number for spinner in threads for number in spinner.gpus})
        percent = max(use[number].mean for number in cards)
        named = ", ".join(f"{s.thread} of {s.program} at {s.share:.0%}" for s in threads[:4])
        named += f", and {len(threads) - 4} more" if threads[4:] else ""
        spin = f"{len(threads)} threads that spin" if threads[1:] else "a thread that spins"
        is_sglang = any(spinner.is_sglang for spinner in threads)
        yield Finding(
            kind="spinning_thread",
            subject=tenant,
            message=(
                f"{tenant} has {spin} all through the window (thread {named}), "
                f"while its GPU idles (GPU {', '.join(map(str, cards))}: {percent:.0f}% in use)"
            ),
            evidence={
                "threads": [
                    {"pid": s.pid, "thread": s.thread, "program": s.program, "share": s.share}
                    for s in threads
                ],
                "gpus": cards,
                "gpu_percent": percent,
            },
            fix="start SGLang with --sleep-on-idle"
            if is_sglang
            else "if it is polling for work, look for an option that makes it sleep when idle",
        )


def _starved_gpus(measured: Measurement) -> Iterator[Finding]:
    use = _gpu_use(measured)
    # A card that does nothing at all more likely has no work than too little CPU.
    underused = {
        n for n, p in use.items() if p.p95 >= IDLE_GPU_PERCENT and p.mean < BUSY_GPU_PERCENT
    }
    saturated = {lane.name: lane for lane in measured.lanes if is_saturated(lane)}
    for tenant in measured.tenants:
        lane, cards = saturated.get(tenant.lane), sorted(underused.intersection(tenant.gpus))
        if lane and cards and tenant.crowded >= WAITS:
            percent = max(use[number].mean for number in cards)
            yield Finding(
                kind="starved_gpu",
                subject=str(lane.name),
                message=(
                    f"lane {lane.name} is saturated and starves its GPU: {waits(lane)}; "
                    f"{tenant.name} waited {tenant.crowded:.0%} of the time, and its GPU "
                    f"{', '.join(map(str, cards))} was only {percent:.0f}% in use"
                ),
                evidence={
                    "tenant": tenant.name,
                    "waiting": tenant.crowded,
                    "busy": lane.busy,
                    "gpus": cards,
                    "gpu_percent": percent,
                },
                fix=f"give lane {lane.name} more cores, or move other load off its CPUs",
            )


def _gpu_use(measured: Measurement) -> dict[int, Spread]:
    """The use of each card that answered every time. With gaps, a card could seem idle."""
    return {card.number: card.percent for card in measured.gpus if card.percent and not card.error}
