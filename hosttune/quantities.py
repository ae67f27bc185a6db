"""Quantities as people type and read them.

Frequencies are in kHz, power in mW, sizes in bytes, rates in bytes a second, durations in seconds,
and shares in hundredths of a percent.
"""

import re

from hosttune.errors import BadValue, quoted

# The kernel narrows a cap to 32 bits, so a huge one would wrap round instead of failing.
HIGHEST_KHZ = 100_000_000
LONGEST_SECONDS = 366 * 86400
WHOLE = 10_000  # the share that is 100%

_NUMBER = r"([0-9]{0,15})(?:\.([0-9]{0,15}))?"
_FREQUENCY_UNITS = {"ghz": 1_000_000, "mhz": 1000, "khz": 1}
_SIZE_UNITS = {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", start=1)
    # Docker and systemd both read a bare G as 1024 M.
    for suffix, base in {"": 1024, "i": 1024, "ib": 1024, "b": 1000}.items()
}
_DURATION_UNITS = {
    name: seconds
    for seconds, names in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hour hours",
        86400: "d day days",
    }.items()
    for name in names.split()
}


def parse_frequency(text: str, example: str = "4.5 GHz") -> int:
    fix = f"write a number with GHz, MHz or kHz, such as {example}"
    khz = _parse(text, _FREQUENCY_UNITS, fix)
    if not 0 < khz <= HIGHEST_KHZ:
        raise BadValue(f"no processor runs at {quoted(text)}", "check the number and its unit")
    return khz


def parse_power(text: str, fix: str = "write watts, such as 400 W, or min, or default") -> int:
    milliwatts = _parse(text, {"w": 1000}, fix)
    if not milliwatts:
        raise BadValue(f"{quoted(text)} is not a number of watts above 0", "write, say, 400 W")
    return milliwatts


def parse_size(text: str) -> int:
    return _parse(text, _SIZE_UNITS, "write a number with MiB, GiB or TiB, such as 32 GiB")


def parse_share(text: str, fix: str = "write a percentage, such as 50%") -> int:
    share = _parse(text, {"%": WHOLE // 100}, fix, "[a-z%/]*")
    if not 0 < share <= WHOLE:
        raise BadValue(f"{quoted(text)} is not above 0% and at most 100%", fix)
    return share


def parse_rate(text: str, fix: str) -> int:
    if re.search(r"[MGT]i?b\s*/", text):
        raise BadValue(f"{quoted(text)} could mean bits or bytes", "for bytes write MB/s or GB/s")
    units = {f"{name}/s": size for name, size in _SIZE_UNITS.items() if name.endswith("b")}
    return _parse("/".join(part.strip() for part in text.split("/")), units, fix, "[a-z/]*")


def parse_duration(text: str) -> int:
    """One quantity or several: `90s`, `1.5 h`, `1h30m`."""
    fix = "write a number with s, m, h or d, such as 30m"
    parts = re.split(r"(?<=[a-zA-Z])\s*(?=[0-9])", text)
    seconds = sum(_parse(part, _DURATION_UNITS, fix) for part in parts)
    if not 0 < seconds <= LONGEST_SECONDS:
        raise BadValue(f"{quoted(text)} is not between a second and a year", fix)
    return seconds


def _parse(text: str, units: dict[str, int], fix: str, unit_shape: str = "[a-z]*") -> int:
    match = re.fullmatch(f"{_NUMBER} ?({unit_shape})", " ".join(text.lower().split()))
    if not match or not (match[1] or match[2]):
        if re.match(r"\s*[0-9]+,[0-9]", text):
            raise BadValue(f"the comma in {quoted(text)} is ambiguous", "write a decimal point")
        raise BadValue(f"{quoted(text)} is not a number with a unit", fix)
    whole, fraction, unit = match[1], match[2] or "", match[3]
    if not unit:
        raise BadValue(f"{quoted(text)} has no unit", fix)
    if unit not in units:
        raise BadValue(f"{quoted(text)} has an unknown unit", fix)
    return int(whole + fraction) * units[unit] // int(10 ** len(fraction))


def format_frequency(khz: int) -> str:
    if khz < 1_000_000:
        return f"{khz / 1000:.3f}".rstrip("0").rstrip(".") + " MHz"
    return f"{khz / 1_000_000:.6f}".rstrip("0").rstrip(".") + " GHz"


def format_power(milliwatts: int) -> str:
    return f"{milliwatts / 1000:.3f}".rstrip("0").rstrip(".") + " W"


def format_size(size: int) -> str:
    unit, power = ("GiB", 30) if size >= 1 << 30 else ("MiB", 20)
    return f"{size / (1 << power):.2f}".rstrip("0").rstrip(".") + f" {unit}"


def format_share(share: int) -> str:
    return f"{share * 100 / WHOLE:.2f}".rstrip("0").rstrip(".") + "%"


def format_rate(rate: int) -> str:
    return f"{rate / 1e9:.3f}".rstrip("0").rstrip(".") + " GB/s"


def format_disk_rate(rate: int) -> str:
    return f"{rate / 1e6:.2f}".rstrip("0").rstrip(".") + " MB/s"


def format_duration(seconds: float) -> str:
    seconds = max(0, round(seconds))
    if seconds < 120:
        return f"{seconds} s"
    if seconds < 7200:
        return f"{round(seconds / 60)} min"
    return f"{round(seconds / 3600)} h" if seconds < 172800 else f"{round(seconds / 86400)} days"


def rounded_clock(khz: int) -> str:
    """For comments. A value in the config is exact, so that it reads back the same."""
    return format_frequency(round(khz, -4 if khz >= 1_000_000 else -3))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
