"""Stories that once broke a rule. A random search of bearable length may miss any one of them."""

import pytest

from tests.fast.rules.config import LAYOUTS
from tests.fast.rules.story import Story

APPLY, HEAT, DOCKER, REVERT = ("apply",), ("heat", "cpu"), ("docker",), ("revert",)
MOVE = ("move", LAYOUTS[1])  # ci gets the CPUs that prod had

STORIES = {
    "a move while Docker is down": [DOCKER, MOVE, APPLY, DOCKER, APPLY],
    "a container that fails to move": [("break_writes", "pin(web"), MOVE, APPLY],
    "a unit that fails to move": [("break_writes", "pin(api.service"), MOVE, APPLY],
    "a swap that fails half way": [("break_writes", "pin(ci-1"), ("move", LAYOUTS[3]), APPLY],
    "a profile before the move is applied": [MOVE, ("profile", "on", "quiet"), APPLY],
    "heat and a job after a typo": [("misspell_key",), HEAT, ("daemon_hears_of", "ci-1")],
    "heat in a pause": [("pause",), HEAT, APPLY, HEAT, APPLY],
    "heat in a pause after a move": [("pause",), MOVE, HEAT, APPLY],
    "heat above the lane's cap": [("edit", {"ci_cap": 2200, "watts": 250}), APPLY, HEAT, APPLY],
    "heat and a later profile": [HEAT, APPLY, ("profile", "on", "sprint"), APPLY],
    "two kinds of heat": [HEAT, APPLY, ("heat", "gpu"), APPLY],
    "a small card": [("reboot", "with a small card"), APPLY],
    "a pause after a revert": [REVERT, ("pause", "gpus"), APPLY, ("resume",)],
    "a revert after a hotplug": [("hotplug", 6), APPLY, REVERT, ("hotplug", 6), APPLY],
    "heat on a CPU that returns while a move waits": [
        *(("hotplug", 6), APPLY, ("hotplug", 6)),
        *(DOCKER, ("move", LAYOUTS[4]), HEAT, APPLY),
    ],
    "a CPU returns to its old lane while a move waits": [
        *(DOCKER, ("move", LAYOUTS[3]), ("hotplug", 1), APPLY, ("hotplug", 1), APPLY),
    ],
    "heat in a pause after a reboot and a move": [("reboot",), ("pause",), MOVE, HEAT, APPLY],
    "a second move while the first waits": [
        *(("break_writes", "pin(api.service"), ("move", LAYOUTS[4]), APPLY),
        *(("move", LAYOUTS[3]), APPLY),
    ],
    "a revert after a release": [("pause", "gpus"), REVERT],
    "a unit that leaves its lane": [("toggle_rule", "api"), APPLY],
    "a misspelt label": [("misspell_rule", "label"), APPLY, ("toggle_rule", "label"), APPLY],
    "a misspelt unit": [("misspell_rule", "api"), APPLY],
    "a job with a narrower pin": [("start", "job", "5"), APPLY, REVERT],
    "a container that two lanes match": [("start", "ci-web"), APPLY],
    **{f"a loan and a {end}": [("daemon_lends", end), APPLY] for end in ("rise", "kill", "pause")},
    "a move in a loan": [("daemon_lends", "change", *MOVE), APPLY],
    "a revert in a loan": [("daemon_lends", "change", *REVERT)],
    "a release of VMs where there are none": [("pause", "vms"), APPLY],
}
# It heats the CPU or cools it, and the daemon then steps until it is done.
TURN = ("daemon_holds", *HEAT)
TARGET_STORIES = {
    "a pause": [("pause",), TURN, APPLY, TURN, ("resume",), TURN],
    "a pause that begins slowed": [TURN, ("pause",), TURN, ("resume",)],
    "a sprint": [TURN, ("profile", "on", "sprint"), APPLY, TURN],
    "a typo": [("misspell_key",), TURN, TURN],
    "a revert": [TURN, REVERT, ("daemon",), ("resume",)],
    "a release": [TURN, ("pause", "frequency"), APPLY, ("resume",)],
    "a move while Docker is down": [TURN, DOCKER, MOVE, APPLY, DOCKER, APPLY],
    "a lane with no cap": [("edit", {"ci_cap": None}), APPLY, TURN, APPLY, TURN],
    "a reboot": [TURN, ("reboot",), APPLY],
}


@pytest.mark.parametrize("by_hand", [False, True], ids=["untuned", "tuned by hand"])
@pytest.mark.parametrize("name", STORIES)
def test_a_known_story_breaks_no_rule(tmp_path, name, by_hand):
    story = Story(tmp_path, by_hand)
    for step in (APPLY, *STORIES[name]):
        story.take(*step)


@pytest.mark.parametrize("by_hand", [False, True], ids=["untuned", "tuned by hand"])
@pytest.mark.parametrize("name", TARGET_STORIES)
def test_a_target_beside_it_breaks_no_rule(tmp_path, name, by_hand):
    story = Story(tmp_path, by_hand, has_target=True)
    for step in (APPLY, *TARGET_STORIES[name]):
        story.take(*step)
