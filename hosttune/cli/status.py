import os
from collections.abc import Iterable

import click
from rich.console import Console

from hosttune.advice.status.page import page
from hosttune.advice.status.reading import Status, read_status
from hosttune.cli.options import (
    at_option,
    config_option,
    format_option,
    machine_option,
    open_machine,
)
from hosttune.cli.output import print_json
from hosttune.cli.reports import fights_json, log_refusal, pause_json, refusal_json
from hosttune.errors import Exit
from hosttune.layout.model import Lane
from hosttune.profiles import lines as profile_lines
from hosttune.topology import NOWHERE


@click.command("status")
@config_option
@machine_option
@at_option
@format_option()
def command(config_path: str, machine_path: str | None, at: float | None, output: str) -> Exit:
    """Draw the cores by lane, with tenants, GPUs and the timer. Reads only, and needs no root.

    Drift is shown, and exits 0: `hosttune check` is the command that fails on it.
    """
    status = read_status(open_machine(machine_path), config_path, at)
    log_refusal(status.report.refusal, output)
    if output == "json":
        print_json(status.report.config_hash, _fields(status))
    else:
        _draw(status)
    return _exit(status)


def _exit(status: Status) -> Exit:
    return Exit.REFUSED if status.report.refusal else status.report.apply_exit


def _draw(status: Status) -> None:
    console = Console(color_system=None if os.environ.get("NO_COLOR") else "auto")
    # Captured, since rich would end a broken pipe with status 1, which means drift.
    with console.capture() as drawn:
        for line in page(status, console):
            console.print(line, soft_wrap=True)
    click.echo(drawn.get(), nl=False, color=True)


def _fields(status: Status) -> dict[str, object]:
    report, ledger, healers = status.report, status.ledger, status.healers
    return {
        "exit_code": int(_exit(status)),
        **refusal_json(report.refusal),
        "cores": [*_cores(status)],
        "lanes": [_lane(status, lane) for lane in status.lanes],
        **{name: value for part in status.parts for name, value in part.fields.items()},
        **_profiles(status),
        "differences": [str(line) for line in report.lines],
        "last_drift": vars(ledger.last_drift) if ledger.last_drift.time else None,
        "fights": fights_json(ledger, report.time),
        "lost_rules": [
            {"kind": kind, "lane": rule.lane, "rule": rule.text, "likely": rule.likely}
            for kind, rule in status.lost_rules
        ],
        "last_passes": {runner: vars(stamp) for runner, stamp in ledger.passes.items()},
        "pauses": [*map(pause_json, report.pauses)],
        "timer": {"state": healers.timer, "next_run": healers.next_run or None},
        "daemon": healers.daemon,
        "failures": report.errors,
        "notes": report.notes,
    }


def _profiles(status: Status) -> dict[str, object]:
    moment = status.report.moment
    return profile_lines.as_json(moment) if moment else {"profiles": [], "next_switch": None}


def _cores(status: Status) -> Iterable[dict[str, object]]:
    topology = status.topology
    for number, core in enumerate(topology.cores):
        limits = [status.limits[cpu] for cpu in core.cpus if cpu in status.limits]
        yield {
            "core": number,
            "cpus": str(core.cpus),
            "online": bool(core.cpus & topology.online),
            "isolated": bool(core.cpus & topology.isolated),
            "socket": core.socket,
            "node": None if core.node == NOWHERE else core.node,
            "l3": None if core.l3 == NOWHERE else core.l3,
            "kind": core.kind,
            "lanes": [ln.name for ln in status.lanes if core.cpus & (ln.cpus | ln.offline)],
            "limit_khz": min(limits, default=None),
        }


def _lane(status: Status, lane: Lane) -> dict[str, object]:
    return {
        "name": lane.name,
        "cores": str(lane.cores),
        "cpus": str(lane.cpus),
        "offline": str(lane.offline),
        "slice": lane.slice,
        "memory_nodes": str(lane.memory_nodes) or None,
        **{name: value for part in status.parts_of(lane) for name, value in part.fields.items()},
        "tenants": [
            {
                "kind": tenant.key.kind,
                "name": tenant.key.target,
                "running": tenant.running,
                "cpus": str(tenant.cpus),
                "state": state,
            }
            for tenant, state in status.residents[lane.name]
        ],
    }
