"""Features that meet do no harm: random stories, judged after every write and every pass.

For a longer search, set RULES_STORIES to a number and pass `--hypothesis-seed`.
"""

import os

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.fast.rules.config import LAYOUTS, PROFILES, RULES
from tests.fast.rules.host import CONTAINERS
from tests.fast.rules.story import Story

EDITS = [
    *({"ci_cap": cap} for cap in (None, 2200, 4000)),
    *({"prod_cap": cap} for cap in (None, 4500)),
    *({"watts": watts} for watts in (None, 250, 400)),
    *(
        {key: value}
        for key in ("exclusive", "cache", "limited", "lends")
        for value in (False, True)
    ),
]
RELEASES = ["frequency", "gpus", "shield", "cache", "vms", "containers", "containers,units,vms"]
RELEASES += ["memory", "disks", "loans"]
BREAKABLE = ["pin(web", "pin(ci-1", "pin(api.service", "policy1/", "policy6/", "gpus", "resctrl"]
MEANWHILE = [(), ("misspell_key",), ("misspell_rule", "db"), ("move", LAYOUTS[3])]

IN_A_LOAN = [("revert",), ("reboot",), ("hotplug", 1), ("heat", "cpu"), ("docker",)]
IN_A_LOAN += [("move", layout) for layout in LAYOUTS]

# Each row is as likely as any other. A step is the name of a method of Story, and its arguments.
STEPS = [
    [("move", layout) for layout in LAYOUTS],
    [("move", layout) for layout in LAYOUTS[1:]],
    [("edit", changes) for changes in EDITS],
    [(verb, name) for verb in ("toggle_rule", "misspell_rule") for name in RULES],
    [("misspell_key",)],
    [("heat", "cpu"), ("heat", "gpu")],
    [("heat", "cpu")],
    [("profile", action, name) for action in ("on", "off", "auto") for name in PROFILES],
    [("daemon_holds",), ("daemon_holds", "heat", "cpu")],
    [("daemon_holds", "heat", "cpu")],
    [("daemon_lends", ending) for ending in ("rise", "kill", "pause")],
    [("daemon_lends", "change", *step) for step in IN_A_LOAN],
    [("pause",)],
    [("pause", kinds) for kinds in RELEASES],
    [("revert",)],
    [("resume",)],
    [("resume",), ("wait_out_the_pause",)],
    [("reboot",), ("reboot", "with a small card")],
    [("hotplug", 1), ("hotplug", 6)],
    [("start", "job", "5"), ("start", "misc", "1-2"), *(("start", name) for name in CONTAINERS)],
    [("start", "job", "5"), ("start", "ci-web"), *(("remove", name) for name in CONTAINERS)],
    [("daemon_hears_of", name, *step) for name in ("web", "ci-1", "misc") for step in MEANWHILE],
    [("docker",)],
    [("break_writes", target) for target in (*BREAKABLE, None, None, None)],
]
# What follows a step. With None, the next step comes before any pass.
PASSES = ["apply", "apply", "daemon", "check", None]


def test_no_story_breaks_a_rule(tmp_path):
    class Stories(RuleBasedStateMachine):
        @initialize(host=st.tuples(*[st.booleans()] * 3), then=st.sampled_from(PASSES))
        def begin(self, host, then):
            self.story = Story(tmp_path, *host)
            self.story.take(then)

        @rule(step=st.sampled_from(STEPS).flatmap(st.sampled_from), then=st.sampled_from(PASSES))
        def take(self, step, then):
            self.story.take(*step)
            self.story.take(then)

    stories = int(os.environ.get("RULES_STORIES", 0))
    search = settings(
        max_examples=stories or 60,
        derandomize=not stories,
        stateful_step_count=12,
        phases=[Phase.generate],  # shrinking takes minutes, and twelve steps can be read
    )
    run_state_machine_as_test(Stories, settings=search)
