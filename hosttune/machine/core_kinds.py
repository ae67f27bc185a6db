"""Which cores are efficiency cores by their peak clocks, and whether those peaks are real. Pure."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

from hosttune.cpuset import EMPTY, CpuSet

# Two designs of core lie further apart than this. Favoured cores and stacked caches lie closer.
_GAP = 0.85
# AMD ranks alike cores from 166 to 236, so a wider spread is more than a ranking.
_WIDEST_RANKING = 0.69


def may_scale_peaks(driver: str) -> bool:
    """On AMD processors that a kernel does not know, these multiply each peak by a ranking."""
    return driver in ("amd-pstate", "amd-pstate-epp", "acpi-cpufreq")


def slow_by_peak(peaks: Mapping[int, int], driver: str) -> CpuSet:
    """Takes one CPU of each core, with its peak, and gives those of a slower design."""
    levels = sorted(set(peaks.values()), reverse=True)
    edge = next((low for high, low in pairwise(levels) if low < _GAP * high), 0)
    slow = {cpu: peak for cpu, peak in peaks.items() if peak <= edge}
    if slow and may_scale_peaks(driver) and edge >= _WIDEST_RANKING * levels[0]:
        # A ranking gives each core a peak of its own. Compact cores share one.
        sharing = max(Counter(slow.values()).values())
        if len(levels) > 2 and sharing <= max(1, len(slow) // 2):
            return EMPTY
    return CpuSet(slow)


def are_scaled(peaks: Mapping[int, int], driver: str) -> bool:
    """Takes the peaks of alike cores. Real ones differ only between two dies, and by little."""
    levels = set(peaks.values())
    if not levels or not may_scale_peaks(driver):
        return False
    return len(levels) > 2 or min(levels) < _GAP * max(levels)
