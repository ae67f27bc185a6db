"""Single values of the config, from the text that was typed."""

import re
from dataclasses import dataclass

from hosttune.config.model import LOCAL, ContainerRule, GpuKey
from hosttune.cpuset import CpuSet
from hosttune.errors import BadValue, did_you_mean, quoted
from hosttune.quantities import parse_frequency, parse_power, parse_rate, parse_share, parse_size
from hosttune.topology import EFFICIENCY, PERFORMANCE, VENDORS

LONGEST_LANE_NAME = 64
LONGEST_GLOB = 1024
NONE, MIN, DEFAULT = "none", "min", "default"
LOWEST_CELSIUS, HIGHEST_CELSIUS = 10, 125
HIGHEST_WATTS = 100_000
SMALLEST_BYTES, LARGEST_BYTES = 16 << 20, 512 << 40
SLOWEST_RATE, FASTEST_RATE = 125 * 10**6, 10**13
SLOWEST_DISK_RATE, FASTEST_DISK_RATE = 10**6, 10**12
# The kernel rounds a ceiling down to whole pages, and no page is larger than this.
_PAGE_BYTES = 1 << 16

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_PINNED_UNITS = ("service", "slice", "scope")
_OTHER_UNITS = ("socket", "timer", "path", "target", "mount", "automount", "swap", "device")


def version(text: str) -> int:
    if text.lstrip("0") != "1":
        what = f"this hosttune reads version 1, not {quoted(text)}"
        raise BadValue(what, "write `version: 1`, or upgrade hosttune")
    return 1


def boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise BadValue(f"{quoted(text)} is neither true nor false", "write true or false")
    return _BOOLEANS[text.lower()]


def frequency(text: str) -> int | None:
    return None if text.lower() == NONE else parse_frequency(text)


def gpu_clock(text: str) -> int | None:
    return None if text.lower() == NONE else parse_frequency(text, "2100 MHz, or write none")


def switch(text: str) -> bool | None:
    try:
        return None if text.lower() == NONE else boolean(text)
    except BadValue as error:
        raise BadValue(error.what, "write true, false or none") from None


def governor(text: str) -> str | None:
    if not re.fullmatch("[a-z0-9_-]{1,32}", text.lower()):
        raise BadValue(f"{quoted(text)} is not a name", "write, say, performance")
    return None if text.lower() == NONE else text.lower()


def energy_preference(text: str) -> str | None:
    if text.lower() == DEFAULT:
        what = "default reads back under another name, so it cannot be checked"
        raise BadValue(what, "name the preference, such as balance_performance")
    return governor(text)


def power_limit(text: str) -> int | str | None:
    if text.lower() == NONE:
        return None
    return text.lower() if text.lower() in (MIN, DEFAULT) else parse_power(text)


def lowest_frequency(text: str) -> int | str:
    return MIN if text.lower() == MIN else parse_frequency(text, "3 GHz, or write min")


def lowest_power(text: str) -> int | str:
    fix = "write min, watts such as 450 W, or a clock such as 1500 MHz"
    return MIN if text.lower() == MIN else parse_power(text, fix)


def celsius(text: str, purpose: str = "switch at") -> float:
    fix = f"write degrees Celsius from {LOWEST_CELSIUS} to {HIGHEST_CELSIUS}, such as 85 C"
    words = " ".join(text.lower().split())
    unit = next(filter(words.endswith, ("celsius", "c", "℃")), "")
    number = words.removesuffix(unit).rstrip("°º ")
    is_number = number.isascii() and number.replace(".", "", 1).isdecimal()
    if not is_number or not LOWEST_CELSIUS <= float(number) <= HIGHEST_CELSIUS:
        raise BadValue(f"{quoted(text)} is not a temperature to {purpose}", fix)
    if not unit:
        raise BadValue(f"{quoted(text)} has no unit", fix)
    return float(number)


def target_celsius(text: str) -> float | None:
    return None if text.lower() == NONE else celsius(text, "keep below")


def target_watts(text: str) -> float | None:
    if text.lower() == NONE:
        return None
    if (watts := parse_power(text, "write watts, such as 950 W, or none") / 1000) > HIGHEST_WATTS:
        raise BadValue(f"no host draws {quoted(text)}", "check the number and its unit")
    return watts


def memory_size(text: str) -> int | None:
    if text.lower() == NONE:
        return None
    size = parse_size(text)
    if not SMALLEST_BYTES <= size <= LARGEST_BYTES:
        what = f"{quoted(text)} is not between 16 MiB and 512 TiB"
        raise BadValue(what, "check the number and its unit, or write none")
    return size - size % _PAGE_BYTES


def disk_rate(text: str) -> int | None:
    if text.lower() == NONE:
        return None
    rate = parse_rate(text, "write bytes a second, such as 200 MB/s, or none")
    if not SLOWEST_DISK_RATE <= rate <= FASTEST_DISK_RATE:
        what = f"{quoted(text)} is not between 1 MB/s and 1 TB/s"
        raise BadValue(what, "check the number and its unit")
    return rate


def share(text: str) -> int | None:
    return None if text.strip().lower() == NONE else parse_share(text)


@dataclass(frozen=True)
class ShareOrRate:
    share: int = 0
    rate: int = 0


def bandwidth(text: str) -> ShareOrRate | None:
    fix = "write a percentage on Intel, such as 40%, or a rate on AMD, such as 20 GB/s"
    if text.strip().lower() == NONE:
        return None
    if "%" in text:
        return ShareOrRate(share=parse_share(text, fix))
    rate = parse_rate(text, fix)
    if not SLOWEST_RATE <= rate <= FASTEST_RATE:
        what = f"{quoted(text)} is not between 0.125 GB/s and 10 TB/s"
        raise BadValue(what, "check the number and its unit")
    return ShareOrRate(rate=rate)


def lane_name(text: str) -> str:
    if not re.fullmatch("[a-z][a-z0-9_-]*", text) or len(text) > LONGEST_LANE_NAME:
        fix = f"use up to {LONGEST_LANE_NAME} of a-z, 0-9, - and _, starting with a letter"
        raise BadValue(f"{quoted(text)} is not a lane name", fix)
    return text


def count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text) or not int(text):
        raise BadValue(f"{quoted(text)} is not a number of cores", "write 1 or more")
    return int(text)


def core_kind(text: str) -> str:
    kinds = (PERFORMANCE, EFFICIENCY)
    if text.lower() not in kinds:
        fix = did_you_mean(text, kinds, "write performance or efficiency")
        raise BadValue(f"{quoted(text)} is not a kind of core", fix)
    return text.lower()


def memory_nodes(text: str) -> CpuSet | str:
    if text.lower() == LOCAL:
        return LOCAL
    if text.isalpha():
        raise BadValue(f"{quoted(text)} names no nodes", "write local, or node numbers")
    return CpuSet.parse(text)


def gpu_key(text: str) -> GpuKey:
    lower = text.lower()
    if lower == "all":
        return GpuKey("all", "all")
    if lower in VENDORS:
        return GpuKey("vendor", lower)
    if re.fullmatch("[0-9]{1,4}", text):
        return GpuKey("index", str(int(text)))
    if re.fullmatch("gpu-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", lower):
        return GpuKey("uuid", "GPU" + lower[3:])
    if match := re.fullmatch(r"(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", lower):
        return GpuKey("pci", f"{int(match[1] or '0', 16):04x}:{match[2]}")
    fix = "write nvidia, amd, intel, an index, a whole UUID (GPU-...) or a PCI address such as "
    fix += "0000:41:00.0"
    raise BadValue(f"{quoted(text)} does not name a GPU", fix)


def one_gpu(text: str) -> GpuKey:
    key = gpu_key(text)
    if key.by in ("all", "vendor"):
        raise BadValue("near_gpu takes one card", "write its index, UUID or PCI address")
    return key


def name_rule(text: str) -> ContainerRule:
    if not re.fullmatch(r"[A-Za-z0-9_.*?!\[\]-]+", text):
        fix = "write one name or glob per item; for a label or an image, `- label: key=value`"
        if text.startswith("/"):
            fix = "leave out the leading slash"
        raise BadValue(f"no container can be named {quoted(text)}", fix)
    return ContainerRule("name", _glob(text))


def label_rule(text: str) -> ContainerRule:
    key, equals, glob = (part.strip() for part in text.partition("="))
    if ": " in key:
        raise BadValue(f"the label's key would be {quoted(key)}", "write key=value")
    if not key:
        raise BadValue("the label has no key", "write key or key=glob")
    return ContainerRule("label", _glob(glob) if equals else "*", key)


def image_rule(text: str) -> ContainerRule:
    if len(text.split()) != 1:
        raise BadValue(f"no image can be named {quoted(text)}", "write one image or glob")
    return ContainerRule("image", _glob(text))


def _glob(text: str) -> str:
    if len(text) > LONGEST_GLOB:
        raise BadValue(f"the glob is over {LONGEST_GLOB} characters", "shorten it with *")
    return text


def unit_name(text: str) -> str:
    stem, _, suffix = text.rpartition(".")
    if not re.fullmatch(r"[A-Za-z0-9:_.@\\*?!\[\]-]{1,255}", text) or "!" in text.replace("[!", ""):
        raise BadValue(f"{quoted(text)} is not a unit name", "write one name or glob per item")
    if not stem or suffix not in _PINNED_UNITS:
        raise BadValue(
            f"{quoted(text)} is not a service, a slice or a scope", _unit_hint(stem, suffix)
        )
    if is_guests_scope(text):
        what = f"{quoted(text)} is the scope of a container or a VM"
        raise BadValue(what, "name it under `containers` or `vms`")
    if stem.endswith("@"):
        fix = f'name an instance, {stem}NAME.{suffix}, or all of them, "{stem}*.{suffix}"'
        raise BadValue(f"{quoted(text)} is a template", fix)
    if text == "-.slice":
        raise BadValue("the root slice cannot be pinned", "name system.slice or user.slice")
    if suffix == "slice" and stem.partition("-")[0] == "hosttune":
        raise BadValue(f"{quoted(text)} is kept by hosttune", "remove it: lanes set their slices")
    return text


def is_guests_scope(name: str) -> bool:
    """Setting any property on such a scope can cut its container or VM off from a device."""
    return name.endswith(".scope") and bool(
        re.search("^(docker|libpod|machine)-|[0-9a-f]{64}", name)
    )


def plain_glob(text: str) -> str:
    """For names that may hold any printable character."""
    if not text or not text.isprintable():
        raise BadValue(f"{quoted(text)} is not a name", "write one name or glob per item")
    return _glob(text)


def _unit_hint(stem: str, suffix: str) -> str:
    """The config knows no machine, so it cannot tell which units exist, and invents no name."""
    if stem and suffix in _OTHER_UNITS:
        return "name the slice that holds its processes, or the service that runs them"
    if suffix.endswith("*"):
        return "end the glob with the type of its units, as in `*.service`"
    whole_name = "write its whole name as `systemctl list-units` shows it, like nginx.service"
    return did_you_mean(suffix if stem else "", [f".{end}" for end in _PINNED_UNITS], whole_name)
