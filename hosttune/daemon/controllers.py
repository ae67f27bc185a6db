"""The controllers of all targets, and the caps that come of them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from hosttune.config.model import CPU_TEMPERATURE, GPU_TEMPERATURE, TEMPERATURES, Slowing
from hosttune.daemon.meters import Look
from hosttune.daemon.slowable import Slowable
from hosttune.daemon.work import work_of
from hosttune.machine.ports import Files
from hosttune.policy.controller import Limit, Sample, State, advance
from hosttune.policy.dials import Work
from hosttune.targets.choices import Reading

_LONGEST_SECONDS = 5  # a reading says nothing of the time for which a pass held the daemon up


class Controllers:
    """One for each target, and for `gpu_temperature` one for each card."""

    def __init__(self, caps: Mapping[str, Mapping[str, int]]) -> None:
        """They go on from the caps that an earlier daemon chose."""
        self.limits: Mapping[str, float] = {}
        self.slowables: Sequence[Slowable] = ()
        self._states = {key: State({**own}) for key, own in caps.items()}
        self._last_work: Mapping[str, Work] = {}

    def aim(
        self, limits: Mapping[str, float], entries: Sequence[Slowing], slowables: Sequence[Slowable]
    ) -> None:
        """An entry whose cards do not answer is not among the `slowables`, and keeps its cap."""
        changed = {name for name, limit in limits.items() if self.limits.get(name) != limit}
        self.limits, names = limits, [entry.name for entry in entries]
        self.slowables = sorted(slowables, key=lambda each: names.index(each.dial.name))
        self._states = {
            key: replace(state, caps={n: cap for n, cap in state.caps.items() if n in names})
            for key, state in self._states.items()
            if _target_of(key) in limits
        }
        # Of what was learnt under another limit, only the caps still count.
        self._states |= {
            key: State(state.caps, state.loads)
            for key, state in self._states.items()
            if _target_of(key) in changed
        }

    def see(self, look: Look, files: Files) -> None:
        work = {s.dial.name: w for s in self.slowables if (w := work_of(s, look, files))}
        # One low clock, read just as a job ended, must not pass for all that the lane reaches.
        steady = {
            name: replace(now, reached=max(now.reached, self._last_work.get(name, now).reached))
            for name, now in work.items()
        }
        self._last_work = work
        may_raise = not any(look.readings[name].trouble for name in self.limits)
        for key, reading, slowables in self._readings(look):
            target, dials = _target_of(key), [each.dial for each in slowables]
            limit = Limit(
                self.limits[target],
                dials,
                is_power=target not in TEMPERATURES,
                has_other_sources=target == CPU_TEMPERATURE,
            )
            own = {dial.name: steady[dial.name] for dial in dials if dial.name in steady}
            sample = Sample(reading, own, min(look.seconds, _LONGEST_SECONDS), may_raise)
            self._states[key] = advance(self._states.get(key, State()), limit, sample)

    def _readings(self, look: Look) -> Iterator[tuple[str, float, list[Slowable]]]:
        for target in self.limits:
            usable = [each for each in self.slowables if each.entries[0].affects(target)]
            if target != GPU_TEMPERATURE:
                if value := look.readings[target].value:
                    yield target, value, usable
                continue
            for card in (card for card in look.cards if card.celsius or card.is_asleep):
                own = [each for each in usable if card.label in each.cards]
                yield f"{target} {card.label}", card.celsius or 0.0, own

    @property
    def caps(self) -> dict[str, dict[str, int]]:
        rows = {key: self._caps_of(state) for key, state in self._states.items()}
        return {key: row for key, row in rows.items() if row}

    def _caps_of(self, state: State) -> dict[str, int]:
        caps: dict[str, int | None] = {name: int(cap) for name, cap in state.caps.items()}
        for each in self.slowables:
            caps |= {entry.name: each.dial.chosen(state.caps) for entry in each.entries}
        return {name: cap for name, cap in caps.items() if cap}

    def slowed_for(self, target: str) -> Collection[str]:
        """A cap that was learnt under a higher cap of the lane's own is kept, and slows nothing."""
        return [
            entry.name
            for each in self.slowables
            if any(each.dial.is_slowed(state.caps) for state in self._states_of(target))
            for entry in each.entries
        ]

    def judged(self, target: str, reading: Reading) -> Reading:
        is_out_of_reach = any(state.is_out_of_reach for state in self._states_of(target))
        return replace(
            reading, is_slowing=bool(self.slowed_for(target)), is_out_of_reach=is_out_of_reach
        )

    def _states_of(self, target: str) -> list[State]:
        return [state for key, state in self._states.items() if _target_of(key) == target]


def _target_of(key: str) -> str:
    return key.partition(" ")[0]
