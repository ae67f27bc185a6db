"""Every query of the dashboard, run by promtool on what a daemon wrote on a recorded machine."""

import json
import re
import subprocess
from contextlib import ExitStack
from string import Template

import pytest
from prometheus_client.parser import text_string_to_metric_families

from hosttune.machine.sysfs import CPUFREQ
from hosttune.passes.metrics import METRICS_PATH
from tests.fast.box import ROOT
from tests.fast.usage.test_usage import CI, PROTECTED, WITH_METRICS, Host

PROMTOOL = ROOT / "build/prometheus/usr/bin/promtool"
TEXT = (ROOT / "etc/grafana/dashboard.json").read_text()
HOSTS = ("shown:9100", "other:9100")  # with two, a query that forgets to choose one is wrong
SCRAPE_SECONDS, PASS_SECONDS, DRIFT_AT, END = 10, 30, 180, 370
TOLERANCE = 0.05  # Prometheus extrapolates an increase to the ends of its window
GIB = 1 << 30
KEEP_BELOW = """
keep_below: {cpu_temperature: 80 C, cpu_power: 200 W, by_slowing: [{lane: ci, down_to: 3 GHz}]}
"""

# By panel and legend, what the host below must show. A legend with a label has a value for each.
EXPECTED = {
    "Waiting for a CPU": {"{{lane}}": {"protected": 0.1, "ci": 0.5}},
    "How full each lane is": {"{{lane}}": {"protected": 5 / 8, "ci": 18 / 24}},
    "CPU used by tenants": {
        "{{lane}}": {"protected": 2, "ci": 18},
        "{{lane}} limit": {"protected": 8, "ci": 24},
    },
    "CPU taken by strangers": {"{{lane}}": {"protected": 3, "ci": 0}},
    "Clock": {"{{lane}}": {"protected": 5.756e9, "ci": 4.5e9}, "{{lane}} limit": {"ci": 4.5e9}},
    "Memory": {
        "{{lane}}": {"protected": 7 * GIB, "ci": 3 * GIB},
        "{{lane}} limit": {"ci": 16 * GIB},
    },
    "Waiting for memory and disks": {
        "{{lane}} memory": {"protected": 0.2, "ci": 0},
        "{{lane}} disks": {"protected": 0.36, "ci": 0.9},
    },
    "Disk rates": {
        "{{lane}} reads": {"protected": 5e6, "ci": 0},
        "{{lane}} writes": {"protected": 0, "ci": 4e8},
    },
    "Tenants out of place": {"{{lane}}": {"protected": 0, "ci": 0}},
    "Settings undone": {"{{kind}}": {"frequency": 1, "gpus": 0}, "fights": 0, "paused": 0},
    "Power": {"processors": 120, "GPU {{gpu}}": {"0": 380}, "GPU {{gpu}} limit": {"0": 400}},
    "Temperature": {"CPU": 59, "GPU {{gpu}}": {"0": 61}},
    "Targets": {
        "{{target}}": {"cpu_temperature": 60 / 80, "cpu_power": 120 / 200},
        "{{target}} out of reach": {"cpu_temperature": 0, "cpu_power": 0},
    },
    "Age of the figures": {"pass by {{runner}}": {"daemon": 10}, "usage": 10},
    "Outcome of the last pass": {"{{runner}}": {"daemon": 0}},
}


def scrapes(host):
    config = WITH_METRICS.replace("\n  ci:", "\n  ci:\n    memory_max: 16 GiB")
    host.config_path.write_text(config + KEEP_BELOW)
    host.files.put("/sys/fs/cgroup/cgroup.controllers", "cpuset cpu memory\n")
    host.load("sglang", 2, PROTECTED, waiting=0.1)
    host.load("forgejo-runner", 18, CI, waiting=0.5)
    host.load("/user.slice/login.scope", 3, PROTECTED)
    host.strain("sglang", memory=7 << 10, memory_waiting=0.2, disk_waiting=0.36, reads=5)
    host.strain("forgejo-runner", memory=3 << 10, disk_waiting=0.9, writes=400)
    host.start_daemon()
    for second in range(0, END + 1, SCRAPE_SECONDS):
        if second == DRIFT_AT:
            host.files.put(f"{CPUFREQ}/policy4/scaling_max_freq", "3000000\n")
        if second and second % PASS_SECONDS == 0:
            host.daemon.periodic_pass()
        yield host.files.read(METRICS_PATH)
        for _ in range(SCRAPE_SECONDS):
            host.wait(1)
            host.daemon.keep_targets()


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch, ExitStack() as stack:
        host = Host(tmp_path_factory.mktemp("host"), monkeypatch, stack)
        start, texts = host.now(), [*scrapes(host)]
    values = {}
    for index, text in enumerate(texts):
        for sample in (s for each in text_string_to_metric_families(text) for s in each.samples):
            # promtool's clock starts at 0.
            value = sample.value - (start if "_timestamp_" in sample.name else 0)
            for instance in HOSTS:
                labels = sample.labels | {"instance": instance, "job": "node"}
                pairs = ",".join(f"{name}={json.dumps(text)}" for name, text in labels.items())
                row = values.setdefault(f"{sample.name}{{{pairs}}}", ["_"] * len(texts))
                row[index] = f"{value:f}"
    return [{"series": name, "values": " ".join(row)} for name, row in values.items()]


def claims(dashboard):
    """Expressions that each give one sample, of 1, if the dashboard is right."""
    variables = {variable["name"]: variable for variable in dashboard["templating"]["list"]}
    hosts = re.fullmatch(r"label_values\((\w+), (\w+)\)", variables["instance"]["query"])
    yield f"count(count by ({hosts[2]}) ({hosts[1]})) == bool {len(HOSTS)}"
    chosen = {"instance": HOSTS[0], "window": variables["window"]["current"]["value"]}
    assert [panel["title"] for panel in dashboard["panels"]] == [*EXPECTED]
    for panel in dashboard["panels"]:
        expected = EXPECTED[panel["title"]]
        assert [target["legendFormat"] for target in panel["targets"]] == [*expected]
        for target, values in zip(panel["targets"], expected.values(), strict=True):
            query = Template(target["expr"]).substitute(chosen)
            if not (label := re.search(r"\{\{(\w+)\}\}", target["legendFormat"])):
                yield is_near(query, values)
                continue
            for name, value in values.items():
                line = f'label_replace(vector(1), "{label[1]}", "{name}", "", "")'
                yield is_near(f"({query}) and on ({label[1]}) {line}", value)


def is_near(query, value):
    """It counts the lines, so that neither none nor two can pass."""
    margin = value * TOLERANCE or 0.01
    return f"count({query}) * count(abs(({query}) - {value}) <= {margin})"


def promtool(text, series, folder):
    one = [{"labels": "{}", "value": 1}]
    tests = [
        {"expr": claim, "eval_time": f"{END}s", "exp_samples": one}
        for claim in claims(json.loads(text))
    ]
    group = {"interval": f"{SCRAPE_SECONDS}s", "input_series": series, "promql_expr_test": tests}
    (folder / "test.json").write_text(json.dumps({"tests": [group]}))
    words = [PROMTOOL, "test", "rules", folder / "test.json"]
    return subprocess.run(words, capture_output=True, text=True, timeout=120)


def test_every_panel_shows_what_happened_on_the_host(series, tmp_path):
    result = promtool(TEXT, series, tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("hosttune_gpu_power_watts", "hosttune_gpu_power_watt"),
        (" ignoring (lane) group_left", ""),
        (r"hosttune_paused{instance=\"$instance\"}", "hosttune_paused"),
    ],
)
def test_a_mistake_is_found(series, tmp_path, right, wrong):
    result = promtool(TEXT.replace(right, wrong, 1), series, tmp_path)
    assert result.returncode and "got:" in result.stdout + result.stderr
