"""The daemon's metrics, from the kernel through node exporter and Prometheus to the dashboard."""

import json
import math
from string import Template

from pytest import approx

from tests.vm.guest import PROJECT
from tests.vm.prometheus import scraping

DAEMON = "hosttune-daemon.service"
DASHBOARD = json.loads((PROJECT / "etc/grafana/dashboard.json").read_text())
CONFIG = """
version: 1
metrics: true
lanes:
  protected: {cpus: [0], containers: [web]}
  ci: {cpus: [7], max_frequency: 4.5 GHz, memory_max: 1 GiB, containers: [job*]}
  sibling: {cpus: [6], max_frequency: 4.5 GHz}
gpus: {all: {power_limit: 400 W}}
keep_below:
  cpu_temperature: 90 C
  by_slowing: [{lane: ci, down_to: 3 GHz}, {lane: sibling, down_to: 3 GHz}]
"""
SPIN = "while :; do :; done"
TWO_THREADS = ("sh", "-c", f"({SPIN}) & {SPIN}")
WATTS = 2 * 20 + 6 * 25 + 2 * 25 * (4.5 / 5.752) ** 3


def sample(guest, prometheus):
    """Has the daemon take a sample now. Returns hosttune's series by name and lane or GPU."""
    asked = guest.sh(f"sleep 1; echo $EPOCHREALTIME; systemctl reload {DAEMON}").stdout
    guest.until(lambda: prometheus.series(f"hosttune_usage_timestamp_seconds > {asked}"))
    found = {}
    for row in prometheus.series('{__name__=~"hosttune_.*"}'):
        labels, (_, value) = row["metric"], row["value"]
        name = labels["__name__"].removeprefix("hosttune_")
        found[name, labels.get("lane") or labels.get("gpu")] = float(value)
    return found


def freeze(guest, *units):
    """Lets them work for a while that no sample sees. Returns their seconds, by the kernel."""
    usage = guest.sh(
        f"sleep 4; cd /sys/fs/cgroup/system.slice; for unit in {' '.join(units)}; do\n"
        "  echo 1 >$unit/cgroup.freeze; read -r _ usage <$unit/cpu.stat; echo $usage\n"
        "done"
    )
    return [int(microseconds) / 1e6 for microseconds in usage.stdout.split()]


def test_every_query_of_the_dashboard_has_data_and_the_data_is_right(guest, tmp_path):
    guest.config(CONFIG)
    guest.container("web")
    with scraping(guest, tmp_path) as prometheus:
        guest.hosttune("install")
        guest.sh("systemctl stop hosttune.timer")
        guest.until(prometheus.is_up)
        guest.until(lambda: ("gpu_power_watts", "1") in sample(guest, prometheus), timeout=120)

        # Two threads crowd ci, and a stranger takes protected. Both end between two samples.
        first = sample(guest, prometheus)
        job = guest.container("job", "--cpuset-cpus=7", command=TWO_THREADS)
        guest.service("lab-stranger", "AllowedCPUs=0", command=("sh", "-c", SPIN))
        during = sample(guest, prometheus)
        job_seconds, stranger_seconds = freeze(guest, f"docker-{job}.scope", "lab-stranger.service")
        guest.sh("docker rm --force job; systemctl kill --signal=KILL lab-stranger")
        last = sample(guest, prometheus)

        def gain(name, lane):
            key = (f"lane_{name}_seconds_total", lane)
            return last[key] - first[key]

        assert last.keys() == during.keys() == first.keys()
        assert gain("cpu", "ci") == approx(job_seconds, abs=1)
        assert gain("busy", "ci") > job_seconds - 1
        assert gain("waiting", "protected") < 0.1 and gain("waiting", "ci") > 0.5
        assert gain("cpu", "protected") < 0.1
        assert gain("stranger", "protected") > stranger_seconds - 1
        assert 0 == last["lane_memory_bytes", "ci"] < during["lane_memory_bytes", "ci"] < 1 << 26
        assert last["lane_frequency_hertz", "ci"] == 4.5e9
        assert last["cpu_temperature_celsius", None] == approx(35 + 0.2 * WATTS, abs=0.5)
        assert last["target_reading_celsius", None] == approx(35 + 0.2 * WATTS, abs=0.5)
        assert last["package_power_watts", None] == approx(WATTS, rel=0.05)
        card = ("power_limit_watts", "power_watts", "temperature_celsius")
        assert [last[f"gpu_{name}", "1"] for name in card] == [400, 380, 60]
        assert last["lane_tenants_out_of_place", "protected"] == 0

        guest.hosttune("pause", "10m")
        guest.sh("docker update --cpuset-cpus=0-1 web")
        assert sample(guest, prometheus)["lane_tenants_out_of_place", "protected"] == 1
        guest.sh("systemctl start hosttune.service")  # The timer's pass rewrites the file.
        assert "hosttune_lane_cpu_seconds_total" in guest.read("/var/lib/hosttune/hosttune.prom")

        assert prometheus.values("node_textfile_scrape_error") == {"": 0}
        (hosts,) = (v["query"] for v in DASHBOARD["templating"]["list"] if v["type"] == "query")
        metric, label = hosts.removeprefix("label_values(").removesuffix(")").split(", ")
        (host,) = prometheus.values(metric, by=label)
        for query in (t["expr"] for panel in DASHBOARD["panels"] for t in panel["targets"]):
            values = prometheus.values(Template(query).substitute(instance=host, window="5m"))
            assert values and all(map(math.isfinite, values.values())), query

        guest.sh(f"systemctl stop {DAEMON}")
        guest.becomes(lambda: prometheus.series("hosttune_lane_cpu_seconds_total"), [])
        assert prometheus.series("hosttune_usage_timestamp_seconds")
