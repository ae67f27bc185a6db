"""The one reader of unit files, which lint, doctor and install share."""

import pytest

from hosttune.machine.unit_sources import in_force, parse, start_commands


@pytest.mark.parametrize(
    ("text", "directives"),
    [
        ("[Service]\n  A = 1 \nB=\n", [("A", "1", 2), ("B", "", 3)]),
        ("A=1\\\n# why\n;why\n2\nB=3", [("A", "1 2", 1), ("B", "3", 5)]),
        ("# A=1 \\\nB=2\n", [("B", "2", 2)]),
        ("A=1\\\n# the last line", [("A", "1", 1)]),
        ("A \\\n = 1\n", [("A", "1", 1)]),
        ("no key here \\\nA=1\nB=2\n", [("B", "2", 3)]),
    ],
)
def test_comments_and_continued_lines(text, directives):
    assert [(each.key, each.value, each.line) for each in parse("", text)] == directives


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("#ExecStart=/old apply\nExecStart = /new apply\n", [["/new", "apply"]]),
        ("ExecStart=/old apply\nExecStart=\nExecStart=/new\n", [["/new"]]),
        ('ExecStart="/a b/$$c" -c "/100%%/$$x"\n', [["/a b/$$c", "-c", "/100%/$x"]]),
        ('ExecStart=/a "open\nExecStartPre=/b\n', [[]]),
    ],
)
def test_what_a_unit_starts(text, commands):
    assert start_commands(in_force(parse("", text))) == commands
