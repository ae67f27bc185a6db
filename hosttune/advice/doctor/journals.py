"""Does a limit on one lane's writes hold up another lane, through ext4's one journal?"""

import os

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, edit
from hosttune.advice.doctor.tenants import Tenant, workloads
from hosttune.errors import Incomplete, listed
from hosttune.machine import counters, open_files
from hosttune.machine.ports import WRITE_LIMIT

_WHY = "its fsync waits for the journal, and the journal for the limited lane, at times for seconds"


def shared_journal(exam: Exam) -> Answers:
    wants = (item for patch in exam.inputs.config.patches for item in patch.lanes.items())
    limited = {lane: None for lane, own in wants if WRITE_LIMIT in own and own[WRITE_LIMIT].value}
    if not limited:
        return
    exam.require_host()
    tenants = workloads(exam)
    yield from exam.engine.unread
    # A job that has yet to start, or a service, may write wherever the host's root is.
    mounts = open_files.writable(exam.files, os.getpid()).values()
    at_root = {device for folder, device in mounts if folder == "/"}
    slowed = {}
    for lane in limited:
        own = [tenant for tenant in tenants if tenant.lane.name == lane]
        devices = {device for tenant in own for device in _may_write(exam, tenant)}
        has_only_containers = own and all(tenant.container for tenant in own)
        slowed[lane] = devices if has_only_containers else devices | at_root
    for tenant in (tenant for tenant in tenants if tenant.lane.name not in limited):
        if not all(exam.files.list(f"/proc/{pid}/fdinfo") for pid in _pids(exam, tenant)[:1]):
            yield Incomplete(
                f"the open files of {tenant.subject} cannot be seen", "run it with sudo"
            )
        written = _written(exam, tenant)
        for lane, devices in slowed.items():
            if shared := sorted(written & devices):
                yield _finding(exam, tenant, lane, shared)


def _pids(exam: Exam, tenant: Tenant) -> list[int]:
    return counters.processes(exam.files, tenant.cgroup)


def _written(exam: Exam, tenant: Tenant) -> set[str]:
    return {d for pid in _pids(exam, tenant) for d in open_files.being_written(exam.files, pid)}


def _may_write(exam: Exam, tenant: Tenant) -> set[str]:
    """A container sees only what it is meant to use, so its next build's places are known too."""
    if not tenant.container:
        return _written(exam, tenant)
    mounts = (open_files.writable(exam.files, pid) for pid in _pids(exam, tenant)[:1])
    return {device for own in mounts for _, device in own.values()}


def _finding(exam: Exam, tenant: Tenant, lane: str, devices: list[str]) -> Finding:
    return Finding(
        tenant.name,
        f"{tenant.subject} (lane {tenant.lane.name}) writes to the ext4 on {listed(devices)}, "
        f"which lane {lane} shares under a limit on its writes",
        _WHY,
        f"move its data to a file system of its own, or take `write` out of lane {lane}'s disk_max",
        edit(exam.config_path),
    )
