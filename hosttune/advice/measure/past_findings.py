"""The findings about CPU in a time that is over."""

from dataclasses import replace

from hosttune.advice.measure.findings import findings, findings_without_edits
from hosttune.advice.measure.model import WAITS, Finding
from hosttune.advice.measure.past import Past, lane_cpu_use
from hosttune.advice.measure.resize import Resizer
from hosttune.advice.measure.saturation import SATURATED_SHARE, is_saturated
from hosttune.advice.measure.stalls import stretches
from hosttune.advice.measure.wording import stretch
from hosttune.layout.model import Layout


def cpu_findings(past: Past, layout: Layout, resizer: Resizer | None) -> list[Finding]:
    """A lane that was saturated for only a part of the time is judged by its worst stretch."""
    seen, times, spans = past.measurement, past.host["time"], past.host["seconds"]
    lanes, when = [], dict[object, str]()
    for lane in seen.lanes:
        if (
            lane.name
            and not is_saturated(lane)
            and (worst := _worst(past, lane.name, len(lane.cpus)))
        ):
            columns = {key: [own[n] for n in worst] for key, own in past.lanes[lane.name].items()}
            lane = lane_cpu_use(lane, columns, [spans[n] for n in worst])
            when[lane.name] = stretch(times[worst[0]] - spans[worst[0]], times[worst[-1]])
        lanes.append(lane)
    used = replace(seen.used, p95=seen.used.peak) if when else seen.used
    seen = replace(seen, lanes=lanes, used=used)
    is_unchanged = {ln.name: ln.cpus for ln in layout.lanes} == {
        ln.name: ln.cpus for ln in lanes if ln.name
    }
    found = findings(seen, resizer) if is_unchanged else findings_without_edits(seen)
    return [
        replace(each, message=f"{each.message}, {when[name]}")
        if (name := each.evidence.get("waiting_lane", each.subject)) in when
        else each
        for each in found
    ]


def _worst(past: Past, lane: str, cpus: int) -> list[int]:
    columns, spans = past.lanes[lane], past.host["seconds"]
    waited, busy = columns["waited"], columns["busy"]
    saturated = (
        n
        for n, span in enumerate(spans)
        if (waited[n] or 0) >= 1000 * span * WAITS
        and (busy[n] or 0) >= 1000 * span * cpus * SATURATED_SHARE
    )
    found = stretches(past.host["time"], spans, saturated)
    return max(found, key=lambda each: sum(waited[n] for n in each), default=[])
