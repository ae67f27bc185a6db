from collections.abc import Callable

import click

from hosttune.cli.options import (
    config_option,
    format_option,
    lane_argument,
    machine_option,
    open_machine,
)
from hosttune.cli.output import print_json, say
from hosttune.errors import Incomplete
from hosttune.layout.model import Lane
from hosttune.passes.inputs import load_layout

FIELDS: dict[str, Callable[[Lane], str | int]] = {
    "cpus": lambda lane: str(lane.cpus),
    "cpu-count": lambda lane: len(lane.cpus),
    "core-count": lambda lane: len(lane.cores),
    "mask": lambda lane: f"{lane.cpus.mask:x}",
    "slice": lambda lane: lane.slice,
    "nodes": lambda lane: str(lane.memory_nodes or lane.nodes),
}


@click.command("get")
@lane_argument
@click.argument("field", type=click.Choice([*FIELDS]), default="cpus")
@config_option
@machine_option
@format_option()
def command(
    lane_name: str, field: str, config_path: str, machine_path: str | None, output: str
) -> None:
    """Print one bare value of a lane: its cpus, unless another is named.

    It needs only the config and /sys, so it works in a job container.
    """
    layout = load_layout(open_machine(machine_path), config_path)
    lane = layout.require_lane(lane_name)
    value = FIELDS[field](lane)
    # An empty list would mean "every CPU" to whatever it is passed to.
    if not lane.cpus and field != "slice":
        raise Incomplete(f"every CPU of lane {lane.name} is offline")
    if not value:
        raise Incomplete(f"the CPUs of lane {lane.name} are in no NUMA node")
    if output == "json":
        print_json(layout.digest, {"lane": lane.name, "field": field, "value": value})
    else:
        say(str(value))
