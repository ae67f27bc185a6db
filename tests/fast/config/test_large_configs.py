"""Configs that are small on disk and large in effect."""

from dataclasses import replace
from fnmatch import fnmatchcase

from hypothesis import given
from hypothesis import strategies as st

from hosttune.config.model import ContainerRule
from hosttune.data.workstation import container
from hosttune.passes.inputs import load_layout
from hosttune.tenants import matching
from tests.fast.box import Box


def test_a_long_value_that_many_aliases_repeat_is_refused(box):
    lanes = "".join(f"  l{number}: {{cpus: *a}}\n" for number in range(2000))
    box.config(f"lanes:\n  first: {{cpus: &a '{'1,' * 200_000}'}}\n{lanes}")
    (line,) = box.apply(code=2)
    assert "with its aliases expanded, is over 4 MiB" in line


def test_rules_that_cannot_match_are_never_compiled(box, monkeypatch):
    compiled, translate = [], matching.translate
    monkeypatch.setattr(
        matching, "translate", lambda glob: compiled.append(glob) or translate(glob)
    )
    rules = ", ".join(f"'job-{number}-*', exact{number}" for number in range(1000))
    box.config(f"lanes: {{ci: {{cores: 0-1, containers: [{rules}]}}}}")
    box.replace(containers=[container(f"job-{n}-x", "") for n in range(10)])
    box.apply()
    assert len(compiled) == 10
    assert box.runs_on("job-7-x") == "0-1,16-17"


def test_a_rule_matches_what_fnmatch_does(tmp_path):
    box = Box(tmp_path)
    layout = load_layout(box.machine(), str(box.config_path))

    @given(st.text("ab*?[]!-", min_size=1, max_size=7), st.text("ab[]!-", max_size=4))
    def agrees(glob, name):
        lane = replace(layout.lanes[0], containers=(ContainerRule("name", glob),))
        matcher = matching.Matcher(replace(layout, lanes=(lane,)))
        for text in (name, glob, glob.replace("*", name)):
            assert bool(matcher.lanes_of(text, "", {})) == fnmatchcase(text, glob)

    agrees()
