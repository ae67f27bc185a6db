"""The dashboard against Grafana's own models. Grafana ignores in silence what it does not know."""

import json
import re
from enum import Enum
from itertools import product
from typing import Literal, Union, get_args, get_origin, get_type_hints

import pytest
from grafana_foundation_sdk.cog import plugins, runtime
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common, prometheus, units
from grafana_foundation_sdk.models.dashboard import Dashboard

from tests.fast.box import ROOT

TEXT = (ROOT / "etc/grafana/dashboard.json").read_text()
COLUMNS = 24

plugins.register_default_plugins()


def assert_kept(given, kept):
    """The models drop a field that they do not know."""
    if isinstance(given, dict):
        for name, value in given.items():
            assert name in kept, f"Grafana knows no field {name}"
            assert_kept(value, kept[name])
    elif isinstance(given, list):
        for pair in zip(given, kept, strict=True):
            assert_kept(*pair)
    else:
        assert given == kept


def has_type(value, hint):
    """The models declare their types, but take any value."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Union:
        return any(has_type(value, each) for each in arguments)
    if origin is Literal:
        return value in arguments
    if origin is list:
        return isinstance(value, list) and all(has_type(item, *arguments) for item in value)
    if issubclass(origin or hint, Enum):
        return value in [member.value for member in hint]
    if not isinstance(value, (int, float) if hint is float else origin or hint):
        return False
    if hasattr(value, "to_json"):
        for name, own in get_type_hints(type(value)).items():
            assert has_type(getattr(value, name), own), f"{name} is not of Grafana's type"
    return True


def load(model, given):
    loaded = model.from_json(given)
    assert_kept(given, json.loads(json.dumps(loaded, cls=JSONEncoder)))
    assert has_type(loaded, model)
    return loaded


def check(text):
    dashboard = load(Dashboard, json.loads(text))
    variables = {variable.name: variable for variable in dashboard.templating.list_val}
    assert {*re.findall(r"\$\{?(\w+)", text)} == variables.keys()
    window = variables["window"]
    assert [option.value for option in window.options] == window.query.split(",")
    assert len({panel.id_val for panel in dashboard.panels}) == len(dashboard.panels)
    taken = set()
    for panel in dashboard.panels:
        check_panel(panel)
        at = panel.grid_pos
        cells = {*product(range(at.x, at.x + at.w), range(at.y, at.y + at.h))}
        assert at.x + at.w <= COLUMNS and not cells & taken, panel.title
        taken |= cells


def check_panel(panel):
    assert runtime.panelcfg_config(panel.type_val), f"there is no panel {panel.type_val}"
    assert panel.field_config.defaults.unit in vars(units).values()
    assert panel.targets and all(isinstance(each, prometheus.Dataquery) for each in panel.targets)
    assert len({target.ref_id for target in panel.targets}) == len(panel.targets)
    for override in panel.field_config.overrides:
        (style,) = override.properties
        assert (override.matcher.id_val, style.id_val) == ("byRegexp", "custom.lineStyle")
        load(common.LineStyle, style.value)
        pattern = override.matcher.options.strip("/")
        assert any(re.search(pattern, target.legend_format) for target in panel.targets)


def test_grafana_knows_every_field_and_value():
    check(TEXT)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"legendFormat"', '"legend"'),
        ('"timeseries"', '"timeserie"'),
        ('"celsius"', '"degrees"'),
        ('"custom"', '"list"'),
        ('"min": 0', '"min": "0"'),
        ('"fill": "dash"', '"fill": "dashed"'),
        ('"y": 8', '"y": 7'),
        ("$window", "$windows"),
    ],
)
def test_a_mistake_is_found(right, wrong):
    with pytest.raises(AssertionError):
        check(TEXT.replace(right, wrong, 1))
