"""How soon the daemon heals an outside write, whom it names, and what a tight loop costs it."""

import statistics

from hosttune.install.unit_files import DAEMON
from tests.bench.quiet_pass import medians
from tests.vm import rivals
from tests.vm.guest import PEAK_KHZ
from tests.vm.hosts import config

WRITES = 50
LOOP_SECONDS = 60  # two of the daemon's periods


def outside_writes(figures, guest):
    guest.config(config("[0]", containers=False))
    # The daemon logs the later heals of a fight at the level info.
    guest.write(f"/run/systemd/system/{DAEMON}.d/all.conf", "[Service]\nLogLevelMax=info\n")
    rivals.install_daemon(guest)
    (quiet,) = medians(guest, "hosttune apply", rounds=3)
    # Each writer is a process of its own, and lives for a second after its write is healed.
    one = f"(undo {rivals.cap_path('$((2 + n % 6))')} {PEAK_KHZ}; read -rt 1 -u 3; :)"
    writes = rivals.undo(guest, f"for ((n = 0; n < {WRITES}; n++)); do {one}; done", timeout=1800)
    delays = [seconds for _, seconds in writes]
    p95 = statistics.quantiles(delays, n=20)[-1]
    detail = f"{p95:.2f} s against {quiet:.2f} s; median {statistics.median(delays):.2f} s"
    figures.add("p95 of an outside write to its heal / one quiet apply", p95 / quiet, 1, detail)

    lines = [line for line in guest.journal(DAEMON) if "drift)" in line]
    expected = [
        f"cpus {2 + n % 6}: max_frequency uncapped -> 4.5 GHz (lane ci, drift), {rivals.named(pid)}"
        for n, (pid, _) in enumerate(writes)
    ]
    figures.add(f"of {WRITES} writers, not named", WRITES - len({*expected} & {*lines}), 0)
    wrong = [line for line in lines if "undone by" in line and line not in expected]
    figures.add(f"of {WRITES} writers, named wrongly", len(wrong), 0)


def tight_loop(figures, guest):
    guest.config(config("[0]", containers=False))
    rivals.install_daemon(guest)
    rivals.start_tight_loop(guest, policy=2)
    share = rivals.daemons_share_of_a_core(guest, LOOP_SECONDS)
    assert any("this is a fight" in line for line in guest.journal(DAEMON))
    figures.add("daemon's CPU in the first minute of a tight loop, in % of a core", 100 * share, 5)
