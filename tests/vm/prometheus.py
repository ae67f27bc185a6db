"""The host distribution's Prometheus, scraping its node exporter in the guest through ssh."""

import gzip
import json
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from tests.vm.guest import LAB, PROJECT, lab

PROGRAMS = PROJECT / "build/monitoring"
RULES = PROJECT / "packaging/prometheus/alerts.yml"
EXPORTER, TEXTFILES, GUEST_ADDRESS = "/tmp/node-exporter", "/tmp/textfiles", "127.0.0.1:9100"


def program(name):
    """Unpacked from the package of that name, since installing that would start a server."""
    path = PROGRAMS / "usr/bin" / name
    if not path.exists():
        PROGRAMS.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "-qq", "download", name], cwd=PROGRAMS, check=True)
        (package,) = PROGRAMS.glob(f"{name}_*.deb")
        subprocess.run(["dpkg-deb", "--extract", package, PROGRAMS], check=True)
        package.unlink()
    return path


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


class Prometheus:
    def __init__(self, address, target):
        self.address, self.target = address, target
        self._opener = build_opener(ProxyHandler({}))

    def get(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urlencode(parameters)}"
        with self._opener.open(url, timeout=30) as reply:
            return json.load(reply)["data"]

    def is_up(self):
        try:
            return self.values("up") == {"": 1}
        except URLError:
            return False

    def series(self, query):
        return self.get("query", query=query)["result"]

    def values(self, query, by="lane"):
        return {row["metric"].get(by, ""): float(row["value"][1]) for row in self.series(query)}


def start_exporter(guest):
    """It finds the metrics through a link, as the manual says."""
    packed = gzip.compress(program("prometheus-node-exporter").read_bytes(), compresslevel=1)
    unpack = f"gunzip >{EXPORTER} && chmod +x {EXPORTER}"
    subprocess.run([LAB, "run", unpack], input=packed, check=True)
    guest.sh(f"mkdir -p {TEXTFILES}; ln -sf /var/lib/hosttune/hosttune.prom {TEXTFILES}/")
    options = ("--collector.disable-defaults", "--web.disable-exporter-metrics")
    options += ("--collector.textfile", f"--collector.textfile.directory={TEXTFILES}")
    command = (EXPORTER, f"--web.listen-address={GUEST_ADDRESS}", *options)
    guest.service("lab-exporter", "User=tester", command=command)


@contextmanager
def scraping(guest, folder):
    prometheus = Prometheus(free_address(), free_address())
    job = {"job_name": "node", "static_configs": [{"targets": [prometheus.target]}]}
    intervals = {"scrape_interval": "5s", "evaluation_interval": "5s"}
    config = {"global": intervals, "rule_files": [str(RULES)], "scrape_configs": [job]}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    command = [program("prometheus"), f"--web.listen-address={prometheus.address}"]
    command += ("--config.file=prometheus.yml", "--storage.tsdb.path=data")
    tunnel = f"-L{prometheus.target}:{GUEST_ADDRESS}"
    with ExitStack() as stack:
        stack.callback(
            guest.sh, f"systemctl stop lab-exporter; rm -r {EXPORTER} {TEXTFILES}", False
        )
        start_exporter(guest)
        lab("run", "-O", "forward", tunnel)
        stack.callback(lab, "run", "-O", "cancel", tunnel)
        server = stack.enter_context(subprocess.Popen(command, cwd=folder))
        stack.callback(server.terminate)
        yield prometheus
