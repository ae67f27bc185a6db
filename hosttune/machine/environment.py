"""The file of variables that the units load."""

ENVIRONMENT_FILE = "/etc/default/hosttune"


def variable_in(text: str | None, name: str) -> str:
    """Its last value in the text of such a file, or "" if it has none."""
    if not text:
        return ""
    from hosttune.machine.unit_sources import parse

    values = [each.value.strip("\"'") for each in parse("", text) if each.key == name]
    return values[-1] if values else ""
