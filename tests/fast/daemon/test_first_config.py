"""A package starts the daemon before there is a config."""

from hosttune.machine.ports import LEDGER_PATH
from hosttune.machine.recorded import RecordedMachine
from tests.fast.running_daemon import RunningDaemon


def test_it_writes_no_ledger_for_which_the_timer_would_start_and_fail(box):
    box.config_path.unlink()
    machine = RecordedMachine(box.recording())
    running = RunningDaemon(box, machine)
    running.reload()
    running.stop()
    assert machine.state.read(LEDGER_PATH) is None
    assert ["the config does not exist" in line for _, line in running.log] == [True]
