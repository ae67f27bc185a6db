"""A loan within a story. The other rules know of none, so it ends within its own step."""

import os
from contextlib import contextmanager

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.machine import cgroups
from hosttune.machine.recorded.format import container_cgroup
from tests.fast.rules.host import PEAK, PICKY

BORROWER, SERVER = "ci-1", "web"


@contextmanager
def daemon_alive(host):
    """With counters for a borrower and a lender's tenant. The kernel counts no waiting."""
    paths = {f"/proc/{pid}/stat": f"{pid} (any) S" + " 7" * 30 for pid in (1, os.getpid())}
    paths |= {_counter(host, name): "usage_usec 1\n" for name in (BORROWER, SERVER)}
    for path, text in paths.items():
        host.machine.files.put(path, text)
    yield
    for path in paths.keys() & host.machine.files.texts.keys():
        host.machine.files.remove_tree(path)


def _counter(host, name):
    return f"{cgroups.ROOT}{container_cgroup(host.containers[name])}/cpu.stat"


def look(host, daemon, seconds):
    with host.all_cpus_busy():
        for _ in range(seconds):
            host.clock.sleep(1)
            daemon.lending.look()
            daemon.write_loans(daemon.take_messages(0))


def rise(host, daemon):
    host.machine.files.put(_counter(host, SERVER), f"usage_usec {10**9}\n")
    look(host, daemon, 1)


def lendable(model):
    """All but the first of prod's cores."""
    cpus = model.config.cpus("prod")
    return CpuSet([*cpus][1:])


def a_loan_harms_nobody(model, before, after):
    """After every write that begins or ends one."""
    limits, prod = model.limits(), model.config.cpus("prod")
    cap = min(limits["ci"] or PEAK, limits["prod"] or PEAK)
    borrowed = after.cpus[BORROWER] & prod
    if fast := [cpu for cpu in borrowed if after.limits[cpu] > cap]:
        yield f"{BORROWER} may run on {fast}, which lack its cap"
    if model.config.cache and borrowed - after.cache_limited:
        yield f"{BORROWER} may run on {borrowed - after.cache_limited}, outside its cache ceiling"
    for name in after.cpus.keys() - {PICKY}:
        may_change = lendable(model) if model.lane_of(name) == "ci" else EMPTY
        if (
            after.cpus[name] - before.cpus[name] | before.cpus[name] - after.cpus[name]
        ) - may_change:
            yield f"{name} went from {before.cpus[name]} to {after.cpus[name]}"
    if after.limits[prod.lowest] != before.limits[prod.lowest]:
        yield "the spare core's cap changed"
