"""The usage of every vendor's cards: NVIDIA's from their own watch, and the rest from hwmon."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from hosttune.machine import hwmon_gpus, pci
from hosttune.machine.hwmon_gpus import Device
from hosttune.machine.instruments import GpuUsage, GpuWatch
from hosttune.machine.ports import Clock, Files, read_number
from hosttune.topology import AMD

# Intel's cards give only their energy, and its counter is too coarse for a shorter span.
SHORTEST_SPAN_SECONDS = 0.1


class AllGpus:
    def __init__(self, nvidia: GpuWatch, files: Files, clock: Clock) -> None:
        self.nvidia, self.files, self.clock = nvidia, files, clock
        # Taken from the bus, so that no number moves while NVIDIA's driver is away.
        self._nvidia_count = len(pci.nvidia_cards(files))
        self._devices = hwmon_gpus.find(files)
        self._counts: dict[str, tuple[float, int]] = {}  # by address: when, and the microjoules

    @property
    def error(self) -> str:
        return self.nvidia.error

    def sample(self, with_pids: bool = False) -> Sequence[GpuUsage]:
        cards = [*self.nvidia.sample(with_pids)]
        self._nvidia_count = max(self._nvidia_count, len(cards))
        devices = hwmon_gpus.worth_watching(self._devices, bool(self._nvidia_count))
        bare = {
            device: GpuUsage(
                number=self._nvidia_count + place,
                uuid=device.address,
                name=f"{device.name} at {device.address}",
                vendor=device.vendor,
            )
            for place, device in enumerate(devices)
        }
        answers = hwmon_gpus.ask({d.address: partial(self._usage, d, bare[d]) for d in devices})
        return cards + [
            answer if isinstance(answer, GpuUsage) else replace(bare[device], error=str(answer))
            for device, answer in zip(devices, answers.values(), strict=True)
        ]

    def _usage(self, known: Device, bare: GpuUsage) -> GpuUsage:
        files, address = self.files, known.address
        if not (device := hwmon_gpus.at(files, address)):  # a reloaded driver has a new folder
            return replace(bare, error="its driver has let go of it")
        if hwmon_gpus.is_asleep(files, address):
            self._counts.pop(address, None)
            return replace(bare, is_asleep=True)

        def first(unit: int, *names: str) -> float | None:
            values = (read_number(files, f"{device.folder}/{name}") for name in names if name)
            return next((value / unit for value in values if value is not None), None)

        sensor = hwmon_gpus.sensor_of(files, device)
        usage = replace(
            bare,
            celsius=first(1000, f"{sensor}_input"),
            critical=first(1000, f"{sensor}_crit") or None,
            limit_watts=first(10**6, device.limit_file) or None,
        )
        if device.vendor == AMD:
            usage = replace(
                usage,
                percent=read_number(files, f"{pci.PCI}/{address}/gpu_busy_percent"),
                watts=first(10**6, "power1_average", "power1_input"),
                mhz=first(10**6, "freq1_input"),
            )
        else:
            usage = replace(usage, watts=self._intel_watts(device), mhz=self._intel_mhz(address))
        if usage != bare:
            return usage
        if hwmon_gpus.is_asleep(files, address):
            return replace(bare, is_asleep=True)
        return replace(bare, error="its sensors give no values")

    def _intel_watts(self, device: Device) -> float | None:
        """The mean since the last sample."""
        has_first = "energy1_input" in self.files.list(device.folder)
        channel = "1" if has_first and not device.limit_file.startswith("power2") else "2"
        path = f"{device.folder}/energy{channel}_input"

        def count() -> tuple[float, int] | None:
            microjoules = read_number(self.files, path)
            return None if microjoules is None else (self.clock.monotonic(), microjoules)

        if not (before := self._counts.pop(device.address, None) or count()):
            return None
        if (left := before[0] + SHORTEST_SPAN_SECONDS - self.clock.monotonic()) > 0:
            self.clock.sleep(left)
        if not (now := count()):
            return None
        self._counts[device.address] = now
        return (now[1] - before[1]) / 1e6 / (now[0] - before[0]) if now[1] >= before[1] else None

    def _intel_mhz(self, address: str) -> int | None:
        root = f"{pci.PCI}/{address}"
        of_i915 = (
            f"{root}/drm/{name}/gt_act_freq_mhz"
            for name in self.files.list(f"{root}/drm")
            if name.startswith("card")
        )
        clocks = (
            read_number(self.files, p) for p in (*of_i915, f"{root}/tile0/gt0/freq0/act_freq")
        )
        return next(filter(None, clocks), None)  # 0 is a card that rests between two jobs
