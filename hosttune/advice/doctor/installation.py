"""Are the units those that `install` writes, and is the config root's alone?"""

from contextlib import suppress

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, Skipped, sudo, systemctl
from hosttune.advice.doctor.own_commands import adopt_command, own_command, root_copy_command
from hosttune.config import DEFAULT_CONFIG
from hosttune.errors import Refused, listed
from hosttune.install.installed import Installed, effective_config, installed_with
from hosttune.install.unit_files import PACKAGED_PROGRAM, SERVICE, UNITS, render_unit
from hosttune.machine import unit_sources
from hosttune.machine.unit_sources import ENVIRONMENT_FILE

# Nobody edits it, so it needs a reload only while systemd says that of every unit.
_UNTOUCHED_UNIT = "basic.target"


def units_current(exam: Exam) -> Answers:
    sources, host = exam.sources, exam.host
    paths = {name: sources.fragment(name) for name in UNITS}
    if not any(paths.values()):
        raise Skipped("the units are not installed")
    texts = {name: host.read(path) if path else None for name, path in paths.items()}
    installed = installed_with(unit_sources.parse("", texts[SERVICE] or ""))
    install = own_command(exam, "install")
    if stale := [name for name in UNITS if texts[name] != _rendered(name, installed)]:
        words = {None: "is missing", "": "is masked"}
        masked = [name for name in stale if texts[name] == ""]
        yield Finding(
            "units",
            listed(f"{name} {words.get(texts[name], 'differs')}" for name in stale)
            + ", against what this version installs",
            "fixes to the units do not reach the host until they are installed",
            "install them again, and keep changes of your own in drop-ins",
            f"{systemctl('unmask', *masked)} && {install}" if masked else install,
            reloads=True,
        )
    else:
        states = host.states([*UNITS, _UNTOUCHED_UNIT])
        unloaded = [name for name in UNITS if states[name].needs_reload]
        if unloaded and not states[_UNTOUCHED_UNIT].needs_reload:
            yield Finding(
                "units",
                f"systemd has not read the changes to {listed(unloaded)}",
                "it goes on running what it loaded before",
                "reload systemd",
                systemctl("daemon-reload"),
                reloads=True,
            )
    if installed:
        yield from _what_they_run(exam, installed, install)


def _what_they_run(exam: Exam, installed: Installed, install: str) -> Answers:
    program = installed.command[0]
    if not exam.host.is_executable(program):
        saw = f"the units run {program}, which is gone or not executable"
        why, fix = "no pass can start", "install the units for this copy"
        yield Finding(program, saw, why, fix, install, reloads=True)
    used = effective_config(exam.host, installed.config_path)
    if exam.host.resolve(used) != exam.host.resolve(exam.config_path):
        yield Finding(
            used,
            f"the units apply {used}, not {exam.config_path}",
            "whatever is applied from this file is undone by the next pass",
            "put its text into their config, or name theirs with -c",
            adopt_command(exam),
        )


def _rendered(name: str, installed: Installed | None) -> str:
    if installed:
        with suppress(Refused):
            return render_unit(name, installed.command, installed.config_path)
    return render_unit(name, [PACKAGED_PROGRAM], DEFAULT_CONFIG)


def config_owner(exam: Exam) -> Answers:
    host, config = exam.host, exam.config_path
    why = "whoever can change the config decides every tenant's cores and clocks"
    exposures = host.exposures(config)
    if foreign := [each for each in exposures if not each.path.startswith("/etc/")]:
        # Taking someone's home or checkout from them would be the wrong fix.
        saw = listed(f"{path} {how}" for path, how in foreign)
        yield Finding(config, saw, why, "use a copy that root owns", root_copy_command(exam))
    stakes = dict.fromkeys(
        host.exposures(ENVIRONMENT_FILE), f"the units run as root with {ENVIRONMENT_FILE} loaded"
    )
    stakes |= {each: why for each in exposures if each not in foreign}
    for (path, how), stake in stakes.items():
        command = f"{sudo('chown', 'root:root', path)} && {sudo('chmod', 'go-w', path)}"
        yield Finding(path, f"{path} {how}", stake, "give it to root alone", command)
