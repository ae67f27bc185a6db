"""The environment file that hosttune's own units load."""

ENVIRONMENT_FILE = "/etc/default/hosttune"


def variable_in(text: str | None, name: str) -> str:
    """The last value that an environment file gives the variable, or "" if it gives none."""
    if not text:
        return ""
    from hosttune.machine.unit_sources import parse, values_of

    values = values_of(name, parse(ENVIRONMENT_FILE, text))
    return values[-1].strip("\"'") if values else ""
