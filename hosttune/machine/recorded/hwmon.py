"""AMD and Intel cards in a recording: what it keeps, and what their drivers do with a write."""

import errno
import os
from collections.abc import Mapping

from hosttune.errors import KernelRefusal
from hosttune.machine import hwmon_gpus
from hosttune.machine.pci import PCI
from hosttune.machine.ports import Files, read_number, read_text

MICROWATTS = 10**6
INTEL_STEP, INTEL_STEPS = MICROWATTS // 8, 1 << 15  # the register has 15 bits
# No kernel has this file. It lets a recording show the range that Intel's drivers hide.
HIDDEN_RANGE = "hidden_range"


def write(files: Files, path: str, text: str) -> Mapping[str, str] | None:
    address = path.removeprefix(f"{PCI}/").partition("/")[0]
    if not path.startswith(PCI) or not (device := hwmon_gpus.at(files, address)):
        return None
    woken = {f"{PCI}/{address}/power/runtime_status": "active"}
    woken = woken if hwmon_gpus.is_asleep(files, address) else {}
    if path == hwmon_gpus.control_path(address):
        if text not in ("on", "auto"):
            raise _invalid(path)
        return {path: text, **(woken if text == "on" else {})}
    if path not in (f"{device.folder}/{name}" for name in hwmon_gpus.LIMIT_FILES[device.driver]):
        return None
    if not text.isdecimal():
        raise _invalid(path)
    settle = _amdgpu if device.driver == "amdgpu" else _intel
    return {path: str(settle(files, path, int(text))), **woken}


def _amdgpu(files: Files, path: str, microwatts: int) -> int:
    if microwatts >= 1 << 32:
        raise _invalid(path, errno.ERANGE)
    if read_number(files, path) == 0 and not read_number(files, f"{path}_default"):
        raise _invalid(path)  # the second die of a card, whatever range it shows
    limit = microwatts // MICROWATTS * MICROWATTS
    lowest, highest = (read_number(files, f"{path}_{end}") or 0 for end in ("min", "max"))
    if not lowest <= limit <= highest:
        raise _invalid(path)
    return limit or read_number(files, path) or 0  # zero changes nothing


def _intel(files: Files, path: str, microwatts: int) -> int:
    if not microwatts:
        return 0  # the limit is off
    limit = (microwatts + INTEL_STEP // 2) // INTEL_STEP % INTEL_STEPS * INTEL_STEP
    ends = read_text(files, f"{os.path.dirname(path)}/{HIDDEN_RANGE}").split()
    if len(ends) == 2 and all(end.isdecimal() for end in ends):
        return max(int(ends[0]), min(limit, int(ends[1])))
    return limit


def _invalid(path: str, code: int = errno.EINVAL) -> KernelRefusal:
    return KernelRefusal(f"writing {os.path.basename(path)}: {os.strerror(code)}", code)
