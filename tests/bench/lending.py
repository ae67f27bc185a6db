"""Who may run where in the guest, over many loans and many ends of the daemon."""

import json

from tests.vm import lenders, rivals
from tests.vm.hosts import PYTHON, unit_property
from tests.vm.lenders import DAEMON, LENT, NOT_LENT
from tests.vm.scarcity import python

LOANS, ENDS = 200, 20
# The shipped daemon waits a minute or more after a recall. This one lends again at once.
HURRIED = """
import sys
from hosttune.cli.main import cli
from hosttune.daemon import lending as watch
from hosttune.policy import lending
lending.SHORT_SECONDS = lending.SHORTEST_MEMORY = lending.LONGEST_MEMORY = 0.1
watch.SLOW_SECONDS = 0.3
cli(["daemon"])
"""
HURRIED_UNIT = ("ExecStart=", f"ExecStart={PYTHON} /run/lab-hurried.py")
# The cap is read between two readings of the cpuset, so a loan that just ends is no false alarm.
WATCH = """
import json, os, sys, time
builder, cap_path, requests, cap, loans = sys.argv[1:]
cpuset, limit = (os.open(path, 0) for path in (builder + "/cpuset.cpus.effective", cap_path))
def has_loan(): return os.pread(cpuset, 99, 0).startswith(b"4")
counts = dict(readings=0, uncapped=0, loans=0)
def until(is_lent):
    end = time.monotonic() + 90
    while time.monotonic() < end:
        before, is_capped, after = has_loan(), int(os.pread(limit, 99, 0)) <= int(cap), has_loan()
        counts["readings"] += 1
        counts["uncapped"] += before and after and not is_capped
        if after == is_capped == is_lent:
            return
        time.sleep(0.005)
    sys.exit(f"no change after {counts}")
for _ in range(int(loans)):
    until(True)
    with open(requests, "w") as server:
        print(200_000, file=server)
    until(False)
    counts["loans"] += 1
print(json.dumps(counts))
"""


def start(guest, *unit_lines):
    guest.write("/run/lab-hurried.py", HURRIED)
    builder = lenders.start(guest, *HURRIED_UNIT, *unit_lines)
    lenders.build(guest)
    return builder


def many_loans(figures, guest):
    words = (start(guest), rivals.cap_path(lenders.LENT_CPU), lenders.REQUESTS, lenders.CAP_KHZ)
    counts = json.loads(guest.sh(python(WATCH, *words, LOANS), timeout=3600).stdout)
    detail = f"of {counts['readings']} readings over {counts['loans']} loans"
    figures.add("moments with the borrower on an uncapped core", counts["uncapped"], 0, detail)


def killed_lender(figures, guest):
    builder, left = start(guest, "Restart=no", "WatchdogSec=15", "StartLimitInterval=0"), 0
    for signal in ("KILL", "STOP") * (ENDS // 2):
        guest.sh(f"systemctl start {DAEMON}")
        guest.becomes(lambda: lenders.state(guest, builder), LENT)
        guest.sh(f"systemctl kill --kill-whom=main --signal={signal} {DAEMON}")
        guest.becomes(lambda: unit_property(guest, DAEMON, "ActiveState"), "failed")
        left += lenders.state(guest, builder) != NOT_LENT
    figures.add(f"loans left after {ENDS} kills and hangs of the daemon", left, 0)
