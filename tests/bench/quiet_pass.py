"""A quiet `hosttune apply` against `tuned-adm verify`, in the lab's guest."""

import json
import statistics
from contextlib import contextmanager

from tests.vm.guest import CPUFREQ
from tests.vm.hosts import CAP_KHZ, apply, capped, config

CAPPED_CPUS = range(2, 8)
JOBS = ("job-1", "job-2", "job-3", "job-4")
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


def compare(figures, guest, name, text, target, aim):
    guest.config(text)
    apply(guest)
    assert apply(guest) == [], "the pass is not quiet"
    ours, theirs = medians(guest, "hosttune apply", "tuned-adm verify")
    detail = f"the aim is {aim:g}; {ours:.2f} s against {theirs:.2f} s"
    figures.add(f"quiet apply / tuned-adm verify, {name}", ours / theirs, target, detail)


def quiet_pass(figures, guest):
    with tuned_holding_the_caps(guest):
        compare(figures, guest, "caps only", config("[0]", containers=False), target=0.7, aim=0.5)
        for name in ("web", *JOBS):
            guest.container(name)
        name = "caps, five containers and two GPUs"
        compare(figures, guest, name, config("[0]", gpus=True), target=1.5, aim=1)
        assert [guest.container_cpus(name) for name in ("web", *JOBS)] == ["0-1", *["2-7"] * 4]
        assert [guest.gpu(0), guest.gpu(1)] == [(400, True)] * 2
