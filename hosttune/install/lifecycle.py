"""Putting the units in place, and taking them away."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hosttune.config import DEFAULT_CONFIG
from hosttune.config.load import load_config
from hosttune.engine.history import record_act
from hosttune.errors import Incomplete, Level, Log, Refused
from hosttune.install.installed import effective_config
from hosttune.install.unit_files import (
    DAEMON,
    PACKAGED_PROGRAM,
    SERVICE,
    TIMER,
    UNITS,
    render_unit,
)
from hosttune.machine.live import setup
from hosttune.machine.live.systemd import systemctl
from hosttune.machine.ports import Machine
from hosttune.machine.unit_sources import in_force, parse, start_commands
from hosttune.passes.apply import apply
from hosttune.passes.request import Request
from hosttune.tenants.reload_guard import legacy_gpu_containers

START_SECONDS = 300


def install(machine: Machine, config_path: str, force: bool, log: Log) -> None:
    _require_root_and_systemd(machine)
    if path := setup.writable_by_others():
        raise Refused(
            f"the units would run this copy of hosttune as root, and others can write {path}",
            "install the deb or the rpm, or a copy that root owns: `sudo python3 -m venv "
            "/opt/hosttune && sudo /opt/hosttune/bin/pip install WHEEL_OR_CHECKOUT`",
        )
    config_path = os.path.abspath(config_path)
    applied_path = effective_config(machine.files, config_path)
    has_config = os.path.lexists(applied_path)
    if has_config:
        load_config(applied_path)
    wanted = _wanted_local_units(machine, config_path)
    stale = [name for name in wanted if _local_text(machine, name) != wanted[name]]
    # systemd finds a new unit file by itself, so only a unit that it has loaded needs a reload.
    loaded = machine.units.show(stale)
    needs_reload = any(unit.load_state == "loaded" for unit in loaded.values())
    if needs_reload and not force and (at_risk := legacy_gpu_containers(machine)):
        raise Refused(
            "the units have changed, and the daemon-reload that this needs can cut these "
            f"containers off from their GPUs: {', '.join(at_risk)}",
            "stop them first, or pass --force and restart them afterwards",
        )
    with _without_the_daemon(machine):
        if has_config:
            _first_pass(machine, applied_path, log)
        for name in stale:
            _put_unit(machine, name, wanted[name], log)
        # With --root, systemctl neither reloads systemd nor warns that a reload is needed.
        systemctl("enable", "--root=/", "--quiet", *UNITS)
        if needs_reload:
            systemctl("daemon-reload", deadline=START_SECONDS)
        if not has_config:
            until = "nothing is set until `hosttune edit` makes it"
            log(Level.WARNING, f"{applied_path} does not exist yet: {until}")
        _start(machine, log)


@contextmanager
def _without_the_daemon(machine: Machine) -> Iterator[None]:
    """One that runs an older version, or another config, would undo the first pass."""
    was_running = machine.units.show([DAEMON])[DAEMON].active_state not in ("inactive", "failed")
    try:
        if was_running:
            systemctl("stop", DAEMON, deadline=START_SECONDS)
        yield
    except BaseException:
        if was_running:
            with suppress(Incomplete):  # the first error is the one to report
                systemctl("start", "--no-block", DAEMON)
        raise


def _put_unit(machine: Machine, name: str, text: str | None, log: Log) -> None:
    if text:
        setup.write_unit(name, text)
    else:
        setup.remove_unit(name)
    record_act(machine, log, f"{'wrote' if text else 'removed'} {setup.LOCAL_UNITS}/{name}")


def _first_pass(machine: Machine, config_path: str, log: Log) -> None:
    """Runs the pass in this process, so the operator sees it and a refusal installs nothing."""
    report = apply(machine, Request(config_path), log)
    for pause in report.pauses:
        log(Level.WARNING, pause.describe(report.time))
    for error in report.errors:
        log(Level.ERROR, f"error: {error}")


def _wanted_local_units(machine: Machine, config_path: str) -> dict[str, str | None]:
    """The text that each local unit file should have, or None if the file must be removed."""
    if not setup.is_packaged():
        return {name: render_unit(name, setup.own_command(), config_path) for name in UNITS}
    # Local units would hide the package's own, and no package upgrade or removal would touch them.
    if config_path != DEFAULT_CONFIG:
        raise Refused(
            f"the package's units read {DEFAULT_CONFIG}, and no other config",
            f"`hosttune edit --from {shlex.quote(config_path)}` puts its text there",
        )
    # A local unit that runs the packaged program is the operator's own edit, so it is kept.
    service = _local_text(machine, SERVICE)
    commands = start_commands(in_force(parse(SERVICE, service or "")))
    runs_another_copy = service and not any(words[:1] == [PACKAGED_PROGRAM] for words in commands)
    return dict.fromkeys(UNITS) if runs_another_copy else {}


def _start(machine: Machine, log: Log) -> None:
    systemctl("start", TIMER)
    try:
        systemctl("start", SERVICE, deadline=START_SECONDS)
    except Incomplete:
        what = "the units are installed, but the first pass failed"
        raise Incomplete(what, f"see the errors above, or `journalctl -u {SERVICE}`") from None
    finally:
        systemctl("start", DAEMON, deadline=START_SECONDS)
        enabled = f"enabled {', '.join(UNITS)}; the timer and the daemon are running"
        record_act(machine, log, enabled)


def uninstall(machine: Machine, force: bool, log: Log) -> None:
    _require_root_and_systemd(machine)
    states = machine.units.show(UNITS)
    if running := [name for name, unit in states.items() if unit.active_state != "inactive"]:
        systemctl("stop", *running, deadline=START_SECONDS)
        # This fails for a unit that stopped cleanly, because systemd has already unloaded it.
        with suppress(Incomplete):
            systemctl("reset-failed", *running)
    installed = [name for name in UNITS if _unit_text(machine, name) is not None]
    if not installed:
        log(Level.NOTICE, "no units were installed")
        return
    systemctl("disable", "--root=/", "--quiet", *installed)
    local = [name for name in installed if _local_text(machine, name)]
    for name in local:
        setup.remove_unit(name)
    ended = "removed" if local else "disabled"
    record_act(machine, log, f"stopped and {ended} {', '.join(installed)}")
    if setup.is_packaged():
        log(Level.NOTICE, "`hosttune install` brings them back; they go when the package goes")
    if any(unit.load_state == "loaded" for unit in machine.units.show(local).values()):
        if force or not (at_risk := legacy_gpu_containers(machine)):
            systemctl("daemon-reload", deadline=START_SECONDS)
        else:
            log(
                Level.WARNING,
                "systemd was not reloaded, since that can cut these containers off from their "
                f"GPUs: {', '.join(at_risk)}; it forgets the units at the next boot",
            )


def _local_text(machine: Machine, name: str) -> str | None:
    return machine.files.read(f"{setup.LOCAL_UNITS}/{name}")


def _unit_text(machine: Machine, name: str) -> str | None:
    texts = (machine.files.read(f"{d}/{name}") for d in (setup.LOCAL_UNITS, *setup.PACKAGED_UNITS))
    return next((text for text in texts if text is not None), None)


def _require_root_and_systemd(machine: Machine) -> None:
    if os.geteuid():
        raise Refused("this needs root", "run it with sudo")
    if not machine.units.available:
        raise Refused("this host does not run systemd", "start `hosttune daemon` from its own init")
