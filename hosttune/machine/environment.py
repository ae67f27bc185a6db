"""The file of variables that the units load."""

ENVIRONMENT_FILE = "/etc/default/hosttune"


def variable_in(text: str | None, name: str) -> str:
    """Its last value in the text of such a file, or "" if it has none."""
    if not text:
        return ""
    from hosttune.machine.unit_sources import parse, values_of

    values = values_of(name, parse(ENVIRONMENT_FILE, text))
    return values[-1].strip("\"'") if values else ""
