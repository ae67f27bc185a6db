import pytest
import yaml

from tests.fast.box import FAST

SCENARIOS = {
    name: steps
    for file in ("passes", "harm", "exits", "shield")
    for name, steps in yaml.safe_load((FAST / f"scenarios/{file}.yaml").read_bytes()).items()
}
STEP_KEYS = {"do", "run", "exit", "log", "says", "never", "caps", "on", "stored", "gpus"}


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(box, name):
    box.apply()
    for step in SCENARIOS[name]:
        assert step.keys() <= STEP_KEYS
        for verb, *arguments in step.get("do", ()):
            options = arguments.pop() if verb == "start" and len(arguments) > 1 else {}
            getattr(box, verb)(*arguments, **options)
        words, before = step.get("run", ["apply"]), box.path.read_bytes()
        result = box.run(*words, code=step.get("exit", 0))
        if words[0] in ("check", "get") or "--dry-run" in words:
            assert box.path.read_bytes() == before
        if "log" in step:
            assert (result.stdout, result.stderr.splitlines()) == ("", step["log"])
        for part in step.get("says", ()):
            assert part in result.stdout + result.stderr
        for part in step.get("never", ()):
            assert part not in result.stdout + result.stderr
        if "caps" in step:
            assert box.policies() == step["caps"]
        for tenant, cpus in step.get("on", {}).items():
            assert box.runs_on(tenant) == cpus
        for tenant, cpus in step.get("stored", {}).items():
            assert str((box.unit if "." in tenant else box.container)(tenant).cpus) == cpus
        if "gpus" in step:
            assert box.gpus() == [tuple(card) for card in step["gpus"]]
