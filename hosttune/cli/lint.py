from collections.abc import Sequence

import click

from hosttune.advice.lint.findings import Finding
from hosttune.advice.lint.project import lint
from hosttune.cli.annotations import annotation
from hosttune.cli.options import format_option, machine_option, open_machine
from hosttune.cli.output import log, log_problems, print_json, say
from hosttune.config.load import in_file_order
from hosttune.errors import Exit, Level, Place, Refused
from hosttune.layout.model import Lane, Layout
from hosttune.passes.inputs import load_layout


@click.command("lint")
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(readable=False),
    metavar="FILE",
    help="Say which of this config's lanes each list lands on. Without it, no config is read.",
)
@machine_option
@format_option("github")
def command(
    paths: tuple[str, ...], config_path: str | None, machine_path: str | None, output: str
) -> Exit:
    """Find hard-coded core lists, caps and GPU limits in files and folders (default: here).

    Exits 1 if there are any. `# hosttune: allow` on a line lets it pass.
    """
    layout = _layout(config_path, machine_path)
    lanes = layout.lanes if layout else ()
    findings, left_out = lint(paths or ["."])
    unread, skipped = in_file_order(left_out.unread), sorted(left_out.skipped)
    if output == "json":
        print_json(
            layout.digest if layout else None,
            {
                "findings": [_as_json(finding, lanes) for finding in findings],
                "errors": [problem.message for problem in unread],
                "skipped": [
                    {"path": skip.path, "reason": skip.reason, "incomplete": skip.incomplete}
                    for skip in skipped
                ],
            },
        )
    else:
        for finding in findings:
            message = f"{finding.what(lanes)}; {finding.fix(lanes)}"
            if output == "github":
                say(annotation("error", message, finding.place))
            else:
                say(f"{finding.place}: {message}")
    for skip in skipped:
        if output == "github":
            say(annotation("warning", skip.message, Place(skip.path)))
        else:
            log(Level.WARNING, f"warning: {skip.message}")
    log_problems(unread)
    if unread:
        return Exit.INCOMPLETE
    if findings:
        return Exit.FINDINGS
    return Exit.INCOMPLETE if any(skip.incomplete for skip in skipped) else Exit.OK


def _layout(config_path: str | None, machine_path: str | None) -> Layout | None:
    if config_path is None:
        if machine_path is not None:
            raise Refused("--machine has no lanes to resolve", "name the config with -c")
        return None
    return load_layout(open_machine(machine_path), config_path)


def _as_json(finding: Finding, lanes: Sequence[Lane]) -> dict[str, object]:
    return {
        "path": finding.place.file,
        "line": finding.place.line,
        "column": finding.place.column,
        "setting": finding.setting.name,
        "value": finding.value,
        "variable": finding.variable or None,
        "cpus": str(finding.cpus) or None,
        "lanes": {lane.name: str(cpus) for lane, cpus in finding.cpus_by_lane(lanes) if lane},
        "message": finding.what(lanes),
        "fix": finding.fix(lanes),
    }
