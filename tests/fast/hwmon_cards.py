"""The files of AMD and Intel cards, for a recording."""

from hosttune.machine.pci import PCI

RADEON, ARC, APU = "0000:41:00.0", "0000:61:00.0", "0000:7a:00.0"
WATT = 10**6


def hwmon(address, name=""):
    return f"{PCI}/{address}/hwmon/hwmon3/{name}".rstrip("/")


def runtime_status(address):
    return f"{PCI}/{address}/power/runtime_status"


def _card(address, vendor, device, node, values):
    own = {"vendor": vendor, "device": device, "class": "0x030000", "numa_node": node}
    own |= {"power/runtime_status": "active", "power/control": "auto"}
    files = {f"{PCI}/{address}/{name}": value for name, value in own.items()}
    files |= {hwmon(address, name): value for name, value in values.items()}
    return {path: f"{value}\n" for path, value in files.items()}


def radeon(address=RADEON, node=0, lowest=261, limit=291, highest=334):
    watts = {"": limit, "_default": 291, "_min": lowest, "_max": highest}
    values = {f"power1_cap{end}": value * WATT for end, value in watts.items()}
    values |= {"power1_average": 250 * WATT, "freq1_input": 2400 * 10**6}
    values |= {"name": "amdgpu", "temp1_input": 64_000, "temp1_crit": 100_000}
    extra = {f"{PCI}/{address}/gpu_busy_percent": "97\n"}
    extra[f"{PCI}/{address}/drm/renderD129/dev"] = "226:129\n"
    return _card(address, "0x1002", "0x744c", node, values) | extra


def apu(address=APU):
    return _card(address, "0x1002", "0x13c0", 0, {"name": "amdgpu", "temp1_input": 88_000})


def arc(address=ARC, driver="i915", channel=1, limit=190, rated=190):
    watts = {f"power{channel}_max": limit, f"power{channel}_rated_max": rated}
    values = {name: value * WATT for name, value in watts.items()}
    values |= {"name": driver, f"energy{channel}_input": 0}
    return _card(address, "0x8086", "0x56a0", 0, values)
