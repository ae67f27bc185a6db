"""`apply` of a config that the installed units will undo."""

import pytest

from hosttune.config import DEFAULT_CONFIG
from hosttune.install.unit_files import DAEMON, SERVICE, TIMER, render_unit

ETC = "/etc/systemd/system"
DROP_IN = "[Service]\nExecStart=\nExecStart=/usr/bin/hosttune apply --config=OURS\n"


@pytest.mark.parametrize(
    ("installed_for", "timer", "files", "theirs"),
    [
        (DEFAULT_CONFIG, "active", {}, DEFAULT_CONFIG),
        ("/srv/100% $odd.yaml", "active", {}, "/srv/100% $odd.yaml"),
        (
            DEFAULT_CONFIG,
            "inactive",
            {f"{ETC}/multi-user.target.wants/{DAEMON}": ""},
            DEFAULT_CONFIG,
        ),
        (DEFAULT_CONFIG, "inactive", {}, None),
        ("OURS", "active", {}, None),
        (DEFAULT_CONFIG, "active", {"/etc/default/hosttune": "HOSTTUNE_CONFIG=OURS\n"}, None),
        (DEFAULT_CONFIG, "active", {f"{ETC}/{SERVICE}.d/override.conf": DROP_IN}, None),
    ],
)
def test_apply_warns_where_the_units_will_undo_it(box, installed_for, timer, files, theirs):
    files = {
        f"{ETC}/{SERVICE}": render_unit(SERVICE, ["/usr/bin/hosttune"], installed_for),
        **files,
    }
    box.put({path: text.replace("OURS", str(box.config_path)) for path, text in files.items()})
    box.add_unit(TIMER, {"active_state": timer})
    warnings = [line.partition(",")[0] for line in box.apply() if line.startswith("warning")]
    assert warnings == ([f"warning: the installed units apply {theirs}"] if theirs else [])
