"""A hard-coded value that lint found, with its message and its fix."""

from collections.abc import Sequence
from dataclasses import dataclass

from hosttune.advice.lint.kinds import Kind, kind_of
from hosttune.advice.lint.settings import BY_THE_CLOCK, OF_A_PROFILE, Setting
from hosttune.config.model import slice_name
from hosttune.cpuset import CpuSet
from hosttune.errors import Place, quoted
from hosttune.layout.model import Lane


@dataclass(frozen=True)
class Finding:
    """`place` is where the literal stands, and `used_at` where it reaches the setting."""

    place: Place
    setting: Setting
    value: str
    variable: str
    used_at: Place
    cpus: CpuSet  # the CPUs that the value names, or that the cap is set on
    scheduled: bool  # True if cron sets it at certain hours or on certain days.

    def cpus_by_lane(self, lanes: Sequence[Lane]) -> list[tuple[Lane | None, CpuSet]]:
        """Splits the finding's CPUs by lane. Those in no lane come last, under None."""
        if not lanes:
            return []
        cpus = self.cpus
        shares: list[tuple[Lane | None, CpuSet]] = [(lane, cpus & lane.cpus) for lane in lanes]
        shares.append((None, cpus - CpuSet.union(lane.cpus for lane in lanes)))
        return [(lane, share) for lane, share in shares if share]

    def what(self, lanes: Sequence[Lane]) -> str:
        what = (
            f"hard-coded {self.setting.notation.noun} {quoted(self.value)} in {self.setting.name}"
        )
        if self.variable:
            here = self.used_at.file == self.place.file
            where = "on line " if here else f"at {self.used_at.file}:"
            what += f", through {self.variable} {where}{self.used_at.line}"
        by_lane = ", ".join(
            f"{share} is inside `{lane.name}`" if lane else f"{share} is in no lane"
            for lane, share in self.cpus_by_lane(lanes)
        )
        return f"{what} ({by_lane})" if by_lane else what

    def fix(self, lanes: Sequence[Lane]) -> str:
        by_lane = self.cpus_by_lane(lanes)
        lane = by_lane[0][0] if len(by_lane) == 1 else None
        name = lane.name if lane else "LANE"
        fix = self.setting.fix.format(lane=name, slice=slice_name(name))
        if self.scheduled and self.setting.fix in OF_A_PROFILE:
            fix += f", {BY_THE_CLOCK}"
        # make would expand $(...) to nothing, and an empty list means every CPU.
        return fix.replace("$(", "$(shell ") if kind_of(self.place.file, "") is Kind.MAKE else fix
