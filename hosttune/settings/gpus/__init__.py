"""The kind `gpus`: the power limits of NVIDIA, AMD and Intel cards, and NVIDIA's persistence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hosttune.control import Verdict
from hosttune.kind import Kind
from hosttune.kinds import GPUS
from hosttune.settings.gpus import wishes
from hosttune.settings.gpus.config import conflicts, gpu_configs, overlaid, read_gpus, with_gpus
from hosttune.settings.gpus.limits import GpuSettings

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence

    from hosttune.change import Change
    from hosttune.config.build import Builder
    from hosttune.config.document import Node
    from hosttune.config.model import Config
    from hosttune.control import Context, Control, Inquiry, Situation
    from hosttune.doctor.exam import Exam
    from hosttune.errors import Problem
    from hosttune.findings import Answers
    from hosttune.machine.ports import Files, Machine
    from hosttune.topology import Topology
    from hosttune.views import Loss, Proposals, Recovered, StatusPart


class Gpus(Kind):
    name = GPUS

    def read_section(self, reader: Builder, node: Node) -> object:
        return read_gpus(reader, node)

    def overlay_section(self, base: Any, patch: Any, is_on: bool) -> object:
        return overlaid(base or (), patch, is_on)

    def conflicts(self, config: Config) -> Iterable[Problem]:
        return conflicts(gpu_configs(config))

    def review(self, inquiry: Inquiry) -> Verdict:
        return wishes.review(inquiry)

    def controls(self, machine: Machine, context: Context) -> Sequence[Control]:
        return [GpuSettings(machine, context)]

    def loosen(self, config: Config, merged: Config, topology: Topology) -> Config:
        return with_gpus(merged, [gpu._replace(is_loose=True) for gpu in gpu_configs(config)])

    def recover(self, loss: Loss) -> Recovered:
        from hosttune.settings.gpus import recovery

        return recovery.recover(loss)

    def recorded_write(
        self, files: Files, topology: Callable[[], Topology], path: str, text: str
    ) -> Mapping[str, str] | None:
        from hosttune.settings.gpus import recorded

        return recorded.write(files, path, text)

    def status(self, situation: Situation, differences: Sequence[Change]) -> StatusPart:
        from hosttune.settings.gpus import lines

        return lines.status(situation)

    def propose(self, machine: Machine, topology: Topology) -> Proposals:
        from hosttune.settings.gpus import lines

        return lines.propose(machine)

    def checks(self) -> Mapping[str, Callable[[Exam], Answers]]:
        from hosttune.settings.gpus import checks

        return {
            "legacy-gpu": checks.legacy_gpu,
            "persistence-off": checks.persistence_off,
            "gpu-numa": checks.gpu_numa,
        }


KIND = Gpus()
