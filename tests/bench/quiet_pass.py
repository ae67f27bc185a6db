"""A quiet `hosttune apply` against `tuned-adm verify`, in the lab's guest."""

import json
import statistics
from contextlib import contextmanager

from tests.vm.guest import CPUFREQ
from tests.vm.hosts import CAP_KHZ, apply, capped

RUNS = 3
CAPPED_CPUS = range(2, 8)
PROFILE_FOLDER = "/etc/tuned/profiles/lab-caps"
PROFILE = "[sysfs]\n" + "".join(
    f"{CPUFREQ}/policy{n}/scaling_max_freq={CAP_KHZ}\n" for n in CAPPED_CPUS
)


def medians(guest, *commands, rounds=7):
    """Of three runs a round, taken in turns, so that a busy moment costs each command alike."""
    quoted = " ".join(f"'{command}'" for command in commands)
    once = f"hyperfine -N --warmup 1 --runs 3 --export-json /tmp/times {quoted} >&2; cat /tmp/times"
    timed = [json.loads(guest.sh(once, timeout=600).stdout)["results"] for _ in range(rounds)]
    return [
        statistics.median(t for r in results for t in r["times"])
        for results in zip(*timed, strict=True)
    ]


@contextmanager
def tuned_holding_the_caps(guest):
    guest.write(f"{PROFILE_FOLDER}/tuned.conf", PROFILE)
    try:
        guest.sh("systemctl start tuned; tuned-adm profile lab-caps")
        assert guest.caps() == capped(*CAPPED_CPUS)
        yield
    finally:
        guest.sh(f"tuned-adm off; systemctl stop tuned; rm -r {PROFILE_FOLDER}", check=False)


def add_range(figures, name, ratios, target):
    """The median is judged, so that one busy moment decides nothing."""
    detail = f"{min(ratios):.2f} to {max(ratios):.2f} in {len(ratios)} runs"
    figures.add(name, statistics.median(ratios), target, detail)


def quiet_ratios(guest, text):
    guest.config(text)
    apply(guest)
    assert apply(guest) == [], "the pass is not quiet"
    commands = ("hosttune apply", "tuned-adm verify")
    timed = (medians(guest, *commands, rounds=2) for _ in range(RUNS))
    return [ours / theirs for ours, theirs in timed]
