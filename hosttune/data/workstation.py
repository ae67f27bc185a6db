"""The reference workstation as a recording, written from its specification and not captured.

A Ryzen 9 9950X under amd-pstate-epp, and two RTX 5090.
"""

import hashlib
from dataclasses import replace

from hosttune.machine.pci import PCI
from hosttune.machine.ports import BOOT_ID_PATH, Container, Unit
from hosttune.machine.recorded.format import Recording
from hosttune.machine.sysfs import CPU, CPUFREQ, NODE
from hosttune.topology import Card

CORES = 16
RANKINGS = (236, 236, 231, 226, 221, 216, 211, 206, 201, 196, 191, 186, 181, 176, 171, 166)
CARDS = ("0000:01:00.0", "0000:03:00.0")


def workstation() -> Recording:
    prod = "com.docker.compose.project", "com.docker.compose.service"
    return Recording(
        files={path: f"{text}\n" for path, text in _files().items()},
        containers=[
            replace(container("sglang", "lmsysorg/sglang:latest"), gpus=("all",), legacy_gpu=True),
            container("prod-api-1", "prod-api", dict(zip(prod, ("prod", "api"), strict=True))),
            container("prod-db-1", "postgres:17", dict(zip(prod, ("prod", "db"), strict=True))),
            container("forgejo-runner", "code.forgejo.org/forgejo/runner:11"),
            container("buildx_buildkit_ci0", "moby/buildkit:buildx-stable-1"),
            container("node-exporter", "prom/node-exporter:latest"),
        ],
        units={
            name: Unit()
            for name in ("system.slice", "user.slice", "docker.service", "nginx.service")
        },
        gpus=[
            Card(
                number=number,
                uuid=f"GPU-5090000{number}-0000-0000-0000-000000000000",
                pci=address,
                name="NVIDIA GeForce RTX 5090",
                power_limit=600_000,
                default_limit=600_000,
                min_limit=400_000,
                max_limit=600_000,
                celsius=45,
                memory=32 << 30,
                clock=180_000,
                lowest_clock=180_000,
                highest_clock=3_090_000,
            )
            for number, address in enumerate(CARDS)
        ],
    )


def container(name: str, image: str, labels: dict[str, str] | None = None) -> Container:
    return Container(hashlib.sha256(name.encode()).hexdigest(), name, image, labels or {})


def _files() -> dict[str, object]:
    every = f"0-{2 * CORES - 1}"
    files: dict[str, object] = {
        BOOT_ID_PATH: "00000000-0000-0000-0000-000000000001",
        f"{CPU}/online": every,
        f"{CPU}/present": every,
        f"{CPU}/smt/control": "on",
        f"{CPUFREQ}/boost": 1,
        f"{NODE}/node0/cpulist": every,
        f"{NODE}/has_memory": 0,
        "/sys/class/hwmon/hwmon0/name": "k10temp",
        "/sys/class/hwmon/hwmon0/temp1_input": 60_000,
        "/sys/class/powercap/intel-rapl:0/name": "package-0",
        "/sys/block/nvme0n1/dev": "259:0",
    }
    for address in CARDS:
        device = {"vendor": "0x10de", "class": "0x030000", "numa_node": -1}
        files |= {f"{PCI}/{address}/{name}": value for name, value in device.items()}
    for cpu in range(2 * CORES):
        core = cpu % CORES
        topology = {
            "topology/thread_siblings_list": f"{core},{core + CORES}",
            "topology/physical_package_id": 0,
            "cache/index3/level": 3,
            "cache/index3/shared_cpu_list": "0-7,16-23" if core < 8 else "8-15,24-31",
        }
        policy = {
            "related_cpus": cpu,
            "scaling_driver": "amd-pstate-epp",
            "cpuinfo_min_freq": 600_000,
            "cpuinfo_max_freq": 5_756_452,
            "scaling_min_freq": 600_000,
            "scaling_max_freq": 5_756_452,
            "scaling_governor": "powersave",
            "scaling_available_governors": "performance powersave",
            "energy_performance_preference": "balance_performance",
            "energy_performance_available_preferences": (
                "default performance balance_performance balance_power power"
            ),
            "amd_pstate_prefcore_ranking": RANKINGS[core],
        }
        files |= {f"{CPU}/cpu{cpu}/{name}": value for name, value in topology.items()}
        files |= {f"{CPUFREQ}/policy{cpu}/{name}": value for name, value in policy.items()}
    return files
