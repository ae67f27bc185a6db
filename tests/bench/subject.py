"""hosttune on a recording, with the live Docker port on the stand-in that DOCKER_HOST names."""

import os
import sys

from hosttune.cli import options
from hosttune.cli.main import cli
from hosttune.machine.live.docker import Docker

open_recording = options.open_machine


def open_machine(_):
    machine = open_recording(os.environ["RECORDING"])
    engine = Docker(machine.files, machine.units)
    engine.by_id = {}  # the recording holds no container of its own
    machine.containers = engine
    return machine


assert os.environ["DOCKER_HOST"]
options.open_machine = open_machine
cli(sys.argv[1:])
