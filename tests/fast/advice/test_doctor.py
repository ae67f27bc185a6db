"""doctor on a healthy host, and on that host with one thing changed."""

import json
import os
import posixpath
import re
import shlex
import time
from dataclasses import replace

import pytest

from hosttune.advice.doctor.checks import CHECKS
from hosttune.cpuset import CpuSet
from hosttune.data.workstation import container
from hosttune.errors import Incomplete
from hosttune.install.unit_files import DAEMON, SERVICE, TIMER, UNITS, render_unit
from hosttune.ledger import Entry, Key, Ledger, Stamp
from hosttune.machine.cgroups import CONTROLLERS
from hosttune.machine.host import Exposure, UnitState
from hosttune.machine.pci import PCI
from hosttune.machine.ports import BOOT_ID_PATH, LEDGER_PATH, Unit
from hosttune.machine.recorded import RecordedMachine
from hosttune.machine.sysfs import CPU, CPUFREQ
from hosttune.passes.pause import OPERATOR_PATH
from tests.fast.box import ROOT, Box, cli
from tests.fast.hwmon_cards import radeon
from tests.fast.machines import machine

CONFIG = """\
version: 1
lanes:
  protected: {cpus: 0-3, containers: [web], units: [db.service]}
  ci: {cpus: 4-7, max_frequency: 4 GHz, containers: ["buildx_*"]}
gpus:
  all: {power_limit: 400 W}
"""
ETC, LIB = "/etc/systemd/system", "/usr/lib/systemd/system"
SYSTEM, CI = "/sys/fs/cgroup/system.slice", "/sys/fs/cgroup/hosttune.slice/hosttune-ci.slice"
PERSISTENT, RUNTIME = "/etc/systemd/system.control", "/run/systemd/system.control"
OURS = f"{RUNTIME}/db.service.d/50-AllowedCPUs.conf"
PROGRAM = "/opt/hosttune/bin/hosttune"
ON, ENABLED = UnitState(active=True, enabled=True), UnitState(enabled=True)
DENIED = object()
NO_CAP, NO_GPUS = ("max_frequency: 4 GHz, ", ""), ("gpus:\n  all: {power_limit: 400 W}\n", "")
cpus = CpuSet.parse


class DescribedHost:
    def __init__(self, texts, states, exposures):
        self.texts = {path: text for path, text in texts.items() if text is not None}
        self.unit_states, self.exposed = states, exposures

    def read(self, path):
        if self.texts.get(path) is DENIED:
            raise Incomplete(f"{path} cannot be read")
        return self.texts.get(path)

    def list(self, folder):
        self.read(folder)
        below = (path.removeprefix(f"{folder}/") for path in self.texts)
        return sorted({path.partition("/")[0] for path in below} - {""})

    def is_executable(self, path):
        return path in self.texts

    def resolve(self, path):
        return posixpath.normpath(path)

    def exposures(self, path):
        return self.exposed.get(posixpath.basename(path), [])

    def states(self, units):
        return {name: self.unit_states.get(name, UnitState()) for name in units}


def running(name, image="busybox", **fields):
    return replace(container(name, image), id=name, **fields)


def web(**fields):
    return running("web", **{"cpus": cpus("0-3"), **fields})


def threads(cgroup, *affinities):
    numbers = [str(100 + n) for n in range(len(affinities))]
    statuses = zip(numbers, affinities, strict=True)
    return {
        f"{cgroup}/cgroup.threads": "\n".join(numbers),
        **{f"/proc/{n}/status": f"Cpus_allowed_list:\t{on}\n" for n, on in statuses if on},
    }


def process(command, *environment):
    words = command.split()
    return {
        "/proc/7/comm": words[0][:15],
        "/proc/7/cmdline": "\0".join(words),
        "/proc/7/environ": "\0".join(environment),
        "/proc/7/cgroup": "0::/system.slice/runner.service\n",
    }


ON_ROOT = "30 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"
APART = "30 1 8:2 / /srv rw,relatime shared:2 - ext4 /dev/sda2 rw"
OVERLAY = "30 9 0:50 / / rw - overlay overlay rw\n31 30 8:1 /c /etc/hostname rw - ext4 /dev/sda1 rw"
NIGHT_LIMIT = "profiles: {night: {lanes: {ci: {disk_max: {write: 9 MB/s}}}}}\n"
WEB = "docker-web.scope"


def writer(unit="db.service", mount=ON_ROOT, flags="0100002", limit="write", edit=None):
    """A tenant of lane protected has a file open on that mount."""
    files = {
        f"/proc/{os.getpid()}/mountinfo": ON_ROOT,
        f"{SYSTEM}/{unit}/cgroup.procs": "70",
        "/proc/70/mountinfo": mount,
        "/proc/70/fdinfo/3": f"pos:\t0\nflags:\t{flags}\nmnt_id:\t30\nino:\t12\n",
    }
    return {"files": files, "edit": edit or ("4 GHz,", f"4 GHz, disk_max: {{{limit}: 9 MB/s}},")}


def policies(file, value):
    return {f"{CPUFREQ}/policy{n}/{file}": value for n in range(8)}


def installed(folder, command, config="CONFIG_PATH"):
    return {f"{folder}/{name}": render_unit(name, command, config) for name in UNITS}


def job(*lines, name="job.service", state=ENABLED, others=(), **changes):
    texts = {f"{ETC}/{name}": "\n".join(["[Service]", *lines, ""]), **changes.pop("texts", {})}
    units = {name: Unit(active_state="inactive")}
    return {"texts": texts, "units": units, "states": {name: state, **dict(others)}, **changes}


def script(text, command="/opt/quiet.sh", **texts):
    return job(f"ExecStart={command}", texts={"/opt/quiet.sh": f"#!/bin/sh\n{text}\n", **texts})


def rival(unit, state=ON, start="/usr/bin/daemon", **changes):
    return job(f"ExecStart={start}", name=unit, state=state, **changes)


def runner(config, command="forgejo-runner daemon -c /runner.conf", *environment, **changes):
    texts = {"/proc/7/root/runner.conf": config}
    return {"files": process(command, *environment), "texts": texts, **changes}


def gitlab(config, **changes):
    return runner(config, "gitlab-runner run --config=/runner.conf", **changes)


def persistenced(options, **changes):
    start = f"/usr/bin/nvidia-persistenced {options}"
    return rival("nvidia-persistenced.service", start=start, **changes)


def pause(**fields):
    return {OPERATOR_PATH: json.dumps({"version": 1, "pause": fields})}


EVERY_KIND = ["containers", "frequency", "gpus", "units"]
HEALTHY_UNITS = installed(ETC, [PROGRAM])
NOT_INSTALLED = dict.fromkeys(HEALTHY_UNITS)
HARDWARE = machine(4, 2, adjacent=True, sockets=2, gpu_nodes=(0, 1))


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    return tmp_path_factory.mktemp("doctor") / "hosttune.yaml"


@pytest.fixture
def doctor(config_path, monkeypatch):
    """Runs the command as on a live host, which is healthy but for the changes."""

    def run(*words, edit=("", ""), files=(), texts=(), states=(), exposures=(), **changes):
        assert edit[0] in CONFIG
        config_path.write_text(CONFIG.replace(*edit))
        ledger = Ledger()
        ledger.enter_boot("boot")
        passes = changes.pop("passes", {"apply": (30, 0)})
        ledger.passes = {by: Stamp(time.time() - age, code) for by, (age, code) in passes.items()}
        ledger.failures, ledger.entries = changes.pop("failures", {}), changes.pop("entries", {})
        files = {
            **HARDWARE.files,
            BOOT_ID_PATH: "boot",
            LEDGER_PATH: ledger.dump().decode(),
            "/proc/1/comm": "systemd",
            "/proc/uptime": "90000.00 1.00",
            **dict(files),
        }
        units = changes.pop("units", {})
        healthy = {
            TIMER: Unit(next_run="soon"),
            "db.service": Unit(cpus=cpus("0-3")),
            "hosttune-ci.slice": Unit(cpus=cpus("4-7")),
        }
        recording = replace(
            HARDWARE,
            files={path: text for path, text in files.items() if text is not None},
            containers=changes.pop("containers", [web()]),
            units=None if units is None else {n: u for n, u in (healthy | units).items() if u},
        )
        assert not changes
        texts = {**HEALTHY_UNITS, PROGRAM: "#!/usr/bin/python3\n", **dict(texts)}
        for path, text in texts.items():
            if isinstance(text, str):
                texts[path] = text.replace("CONFIG_PATH", str(config_path))
        host = DescribedHost(texts, {TIMER: ON, **dict(states)}, dict(exposures))
        live = RecordedMachine(recording)
        before = live.recording()
        monkeypatch.setattr("hosttune.cli.doctor.open_machine", lambda _: live)
        monkeypatch.setattr("hosttune.cli.doctor.LiveHost", lambda: host)
        result = cli("doctor", "-c", config_path, *words)
        assert "Traceback" not in result.stderr, result.stderr
        assert live.recording() == before
        return result

    return run


# By check: what doctor must say it saw, and the change that makes it.
FAULTS = {
    "write-events": {},  # it gives only a note, which test_heal.py shows
    "fight": {
        "undone 5 times, and its writer is unknown": {
            "entries": {
                Key("gpus", "power_limit", "0"): Entry(undone=5, undone_at=time.time() + 300)
            }
        }
    },
    "timer-running": {
        "is not installed": {"units": {TIMER: None}, "texts": NOT_INSTALLED},
        "is inactive": {"units": {TIMER: Unit(active_state="inactive")}},
        "is masked": {"units": {TIMER: Unit(load_state="masked")}},
        "has no next run": {"units": {TIMER: Unit()}},
        "hosttune.service stays active": {"units": {TIMER: Unit(), SERVICE: Unit()}},
    },
    "timer-enabled": {"is not enabled": {"states": {TIMER: UnitState(active=True)}}},
    "pass-recent": {
        "has never finished a pass": {"passes": {}},
        "7 min ago": {"passes": {"apply": (420, 0), "daemon": (5, 0)}},
        "hosttune last finished a pass 2 h ago": {"passes": {"daemon": (7200, 0)}, "units": None},
    },
    "strangers": {
        "daemon is not running": {"edit": ("[web]", "[web], exclusive: true")},
    },
    "own-pin": {
        "unit chrony.service keeps CPUs 0 of an exclusive lane": {
            "edit": ("[web]", "[web], exclusive: true"),
            "units": {DAEMON: Unit(), "chrony.service": Unit(affinity=cpus("0"))},
        },
    },
    "other-manager": {
        "Incus lets db run on CPUs 0-3": {
            "edit": ("[web]", "[web], exclusive: true"),
            "units": {DAEMON: Unit()},
            "files": {"/var/lib/incus/x": "", "/sys/fs/cgroup/lxc.payload.db/cpuset.cpus": "0-7"},
        },
    },
    "pass-succeeded": {
        "was incomplete (gpus)": {"passes": {"apply": (9, 3)}, "failures": {"gpus": 1, "units": 0}},
        "refused the config": {"passes": {"apply": (30, 0), "daemon": (5, 2)}},
        "the last run of hosttune.service": {"units": {SERVICE: Unit(active_state="failed")}},
    },
    "units-current": {
        "hosttune.timer differs": {"texts": {f"{ETC}/{TIMER}": "[Timer]\nOnUnitActiveSec=2m\n"}},
        "hosttune-daemon.service is missing": {"texts": {f"{ETC}/{DAEMON}": None}},
        "hosttune-daemon.service is masked": {"texts": {f"{ETC}/{DAEMON}": ""}},
        "hosttune.service differs": {"texts": {f"{ETC}/{SERVICE}": "ExecStart='\n"}},
        "has not read the changes": {"states": {DAEMON: UnitState(needs_reload=True)}},
        "which is gone": {"texts": {PROGRAM: None}},
        "apply /srv/other.yaml": {"texts": installed(ETC, [PROGRAM], "/srv/other.yaml")},
    },
    "config-owner": {
        "/etc/hosttune is open": {
            "exposures": {"hosttune.yaml": [Exposure("/etc/hosttune", "is open")]}
        },
        "/home/a is hers": {"exposures": {"hosttune.yaml": [Exposure("/home/a", "is hers")]}},
        "/etc/default is open": {"exposures": {"hosttune": [Exposure("/etc/default", "is open")]}},
    },
    "cgroup-v2": {"no cgroup v2 cpuset controller": {"files": {CONTROLLERS: "cpu memory\n"}}},
    "docker-driver": {
        "driver is cgroupfs": {"containers": [web(cgroup="/docker/web")]},
        "slice is named by web": {
            "containers": [web(cgroup="/x/web", cgroup_parent="hosttune-ci.slice", legacy_gpu=True)]
        },
    },
    "parent-slice": {
        "system.slice allows only CPUs 2-7, and holds db.service, container web": {
            "units": {"system.slice": Unit(cpus=cpus("2-7"))}
        },
        "hosttune.slice allows only CPUs 0-5, and holds hosttune-ci.slice of lane ci": {
            "units": {"hosttune.slice": Unit(cpus=cpus("0-5"))},
            "containers": [running("job", cgroup_parent="hosttune-ci.slice")],
        },
        "system.slice allows only CPUs 4-7": {"units": {"system.slice": Unit(cpus=cpus("4-7"))}},
        "allows only memory nodes 1": {
            "edit": ("0-3,", "0-3, memory_nodes: local,"),
            "units": {"system.slice": Unit(memory_nodes=cpus("1"))},
        },
    },
    "narrow-affinity": {
        "db.service has CPUAffinity=0-1, and lane protected is 0-3 (/etc/systemd/system/db": job(
            "CPUAffinity=0 1",
            name="db.service",
            state=UnitState(affinity=cpus("0-1")),
        ),
        "web may run only on 1-2 of": {"files": threads(f"{SYSTEM}/docker-web.scope", "1", "2")},
        "inherits from CPUAffinity=0-1 in containerd.service": {
            "files": threads(f"{SYSTEM}/docker-web.scope", "0-1"),
            "states": {"containerd.service": UnitState(affinity=cpus("0-1"))},
        },
        "inherits from process 1 (0,4)": {
            "files": {"/proc/1/status": "Cpus_allowed_list:\t0,4"}
            | threads(f"{SYSTEM}/db.service/payload", "0")
        },
        "build.scope may run only on 5 of lane ci": {"files": threads(f"{CI}/build.scope", "5")},
    },
    "masking-drop-in": {
        f"{PERSISTENT}/db.service.d/50-AllowedCPUs.conf:3 sets AllowedCPUs=0-3": {
            "texts": {
                OURS: "[Service]\nAllowedCPUs=\nAllowedCPUs=0-3\n",
                OURS.replace(RUNTIME, PERSISTENT): "[Service]\nAllowedCPUs=\nAllowedCPUs=0-3\n",
            }
        },
        "override.conf:2 sets AllowedCPUs=6": {
            "texts": {f"{ETC}/db.service.d/override.conf": "[Service]\n AllowedCPUs = 6\n"}
        },
        "hosttune-.slice.d/90.conf:1": {
            "texts": {f"{ETC}/hosttune-.slice.d/90.conf": "AllowedCPUs=1\n"}
        },
        f"{LIB}/db.service:1": {  # an older systemd, whose own drop-in clears nothing
            "texts": {f"{LIB}/db.service": "AllowedCPUs=7\n", OURS: "AllowedCPUs=0-3\n"}
        },
    },
    "lost-rule": {},  # test_lost_rules.py has it, since it takes a pass before the fault
    "shared-journal": {
        "db.service (lane protected) writes to the ext4 on /dev/sda1, which lane ci": writer(),
        "container web (lane protected) writes to the ext4 on /dev/sda1": writer(WEB, OVERLAY),
        "/dev/sda1, which lane ci shares": writer(edit=("gpus:", f"{NIGHT_LIMIT}gpus:")),
    },
    "target-held": {},  # tests/fast/targets has it
    "isolated-cpus": {"CPUs 6-7 of lane ci": {"files": {f"{CPU}/isolated": "6-7\n"}}},
    "cap-cannot-bind": {
        "on CPUs 4-7: acpi-cpufreq's table ends at 3 GHz": {
            "files": policies("scaling_available_frequencies", "3000000 2000000")
            | policies("scaling_driver", "acpi-cpufreq")
        },
        "they have no cpufreq driver": {"files": policies("cpuinfo_max_freq", None)},
        "on CPUs 4: after the last pass, amd-pstate-epp kept 5 GHz": {
            "entries": {
                Key("frequency", "max_frequency", "policy4"): Entry("", "4000000", pending="config")
            },
            "failures": {"frequency": 1},
        },
    },
    "rival-daemon": {
        "tuned (tuned.service) is running": rival("tuned.service"),
        "TLP (tlp.service) is enabled": rival("tlp.service", ENABLED),
        "power-profiles-daemon": rival("power-profiles-daemon.service"),
        "(auto-cpufreq.service)": rival("auto-cpufreq.service"),
        "snap.auto-cpufreq": rival("snap.auto-cpufreq.service.service"),
        "LACT (lactd.service)": rival(
            "lactd.service",
            texts={"/etc/lact/config.yaml": "1002:744C-"},
            files=radeon(highest=450),
            edit=("  all:", "  amd:"),
        ),
        "LACT": rival("lactd.service", texts={"/etc/lact/config.yaml": "gpus:\n  10DE:2B85-"}),
    },
    "rival-unit": {
        "pins containers (--cpuset-cpus, at /opt/quiet.sh:3)": script(
            'for c in $(docker ps -q); do\ndocker update --cpuset-cpus "$1" $c; done'
        ),
        "--cpuset-cpus, at /opt/pin.sh:2": script(
            "sh /opt/pin.sh",
            **{"/opt/pin.sh": "hosttune get ci\npodman update --cpuset-cpus=4-7 web\n"},
        ),
        f"power limit (nvidia-smi --power-limit, at {ETC}/job.service:3)": job(
            "Type=oneshot", "ExecStart=-/usr/bin/nvidia-smi -i 0 \\", "# night", "  -pl 450"
        ),
        "started by job.timer": job(
            "ExecStart=cpupower frequency-set -u 3GHz",
            state=UnitState(started_by=("job.timer",)),
            others={"job.timer": ON},
        ),
        "(scaling_max_freq, at /etc": job(
            "ExecStartPost=sh -c 'echo 3000000 | tee /sys/devices/*/*/*/cpufreq/scaling_max_freq'"
        ),
        "(cpupower frequency-set, at /etc": job(
            "EnvironmentFile=-/etc/sysconfig/cpupower",
            "ExecStart=/usr/bin/cpupower $OPTS",
            texts={"/etc/sysconfig/cpupower": 'OPTS="frequency-set -u 3GHz"\n'},
        ),
        "limit@0.service sets": {
            "texts": {
                f"{ETC}/multi-user.target.wants/limit@0.service": "",
                f"{ETC}/limit@.service": 'Environment="W=300"\nExecStart=nvidia-smi -i %i -pl $W\n',
            },
            "states": {"limit@0.service": ENABLED},
        },
        "at /opt/quiet.sh:3": script('for f in /sys/*/scaling_max_freq; do\necho "$1" >$f; done'),
        "at /opt/quiet.sh:2": script("cat $p/cpuinfo_max_freq >$p/scaling_max_freq"),
        "power-limit, at /opt/quiet.sh:3": script(
            "watts=$(tariff)\nif true; then sudo nvidia-smi -pl $watts; fi",
            "/usr/bin/flock -n /run/lock bash -e /opt/quiet.sh",
        ),
        "at /opt/lib/gpu.sh:1": script(
            '. "$(dirname "$0")/lib/gpu.sh"', **{"/opt/lib/gpu.sh": "nvidia-smi -pl 300\n"}
        ),
        "at /usr/local/bin/limit:2": script(
            "/opt/quiet.sh; limit", **{"/usr/local/bin/limit": "#!/bin/bash\nnvidia-smi -pl 300\n"}
        ),
        "frequency-set, at /opt/quiet.sh:3": script(
            '. /etc/default/x\n[ -z "$MAX" ] || cpupower frequency-set -u "$MAX"',
            **{"/etc/default/x": "MAX=3GHz\n"},
        ),
        "cpufreq-set, at /opt/quiet.sh:5": script(
            'MAX=0\n. /etc/default/x\n[ $MAX = 0 ] || O="$O --max $MAX"\n$CPUFREQ_SET -c $1 $O',
            **{"/etc/default/x": "MAX=3000000\n"},
        ),
    },
    "rival-cron": {
        "pins containers (--cpuset-cpus, at /srv/pin:2)": {
            "texts": {
                "/etc/cron.d/pin": "* * * * * root /srv/pin\n",
                "/srv/pin": "#!/bin/bash\ndocker update --cpuset-cpus 0-3 web\n",
            }
        },
        "/etc/crontab:2 sets a GPU": {
            "texts": {"/etc/crontab": "W=300\n0 22 * * mon-fri\troot nvidia-smi -pl $W\n"}
        },
        "/etc/cron.d/quiet:1 sets a frequency cap (cpufreq-set, at /srv/quiet:1)": {
            "texts": {
                "/etc/cron.d/quiet": "@reboot root sh -c 'cd /srv && ./quiet' >/dev/null\n",
                "/srv/quiet": "cpufreq-set -c 4 -u 2GHz\n",
            }
        },
        "/var/spool/cron/crontabs/ann:1": {
            "texts": {"/var/spool/cron/crontabs/ann": "*/5 * * * * sudo nvidia-smi -pl 300\n"}
        },
        "/etc/cron.hourly/gpu sets": {
            "texts": {"/etc/cron.hourly/gpu": "#!/bin/sh\nnvidia-smi --power-limit=300\n"}
        },
    },
    "runner-containers": {
        "Forgejo jobs are in no lane: FORGEJO-ACTIONS-TASK-1": {
            "containers": [running("FORGEJO-ACTIONS-TASK-1"), running("forgejo-runner")],
            "edit": ("[web]", "[forgejo-runner]"),
        },
        "GitLab jobs": {"containers": [running("runner-ab-project-7-concurrent-0-ff-build")]},
        "buildx builders": {
            "containers": [web(), running("buildx_buildkit_a0", running=False)],
            "edit": ('"buildx_*"', ""),
        },
    },
    "runner-jobs": {
        "runner.service is running, and no lane would take its Forgejo": runner(
            "container:\n  options: --init # --cgroup-parent=hosttune-ci.slice\n"
        ),
        "its Gitea jobs": runner("options: --cgroup-parent hosttune-cj.slice", "act_runner daemon"),
        "its GitLab jobs": gitlab('executor = "docker"\n'),
        "web is running": {"containers": [web(image="code.forgejo.org/forgejo/runner:11")]},
    },
    "oversubscribed": {
        "add up to 4.5 CPUs, and it has 4 (container web 3, db.service 1.5)": {
            "containers": [web(cpu_quota=3.0)],
            "files": {f"{SYSTEM}/db.service/cpu.max": "150000 100000\n"},
        },
        "in lane ci add up to 6": {
            "containers": [
                running(name, cgroup_parent="hosttune-ci.slice", cpu_quota=3.0) for name in "ab"
            ]
        },
    },
    "floating": {
        "stray is in no lane, and runs on CPUs 0-7": {"containers": [running("stray")]},
        "runs on CPUs 3-4": {"containers": [running("stray", cpus=cpus("3-4"))]},
    },
    "legacy-gpu": {"container web": {"containers": [web(gpus=("0",), legacy_gpu=True)]}},
    "persistence-off": {
        "passes --no-persistence-mode": persistenced("--user nvpd --no-persistence-mode"),
        "is running with": {"files": process("nvidia-persistenced --no-persistence-mode")},
    },
    "gpu-numa": {
        "on NUMA node 0, and its GPU (0000:21:00.0) is on node 1": {
            "containers": [web(gpus=("1",))]
        },
        "(0000:21:00.0)": {"containers": [web(gpus=("GPU-00000001",))]},
    },
}

FALSE_ALARMS = {
    "a database on a file system of its own": writer(mount=APART),
    "a file that is only read": writer(flags="0100000"),
    "a limit on reads alone": writer(limit="read"),
    "a shared XFS": writer(mount=ON_ROOT.replace("ext4", "xfs")),
    "the timer while its service runs": {
        "units": {TIMER: Unit(), SERVICE: Unit(active_state="activating")}
    },
    "a timer that counts from boot": {
        "units": {TIMER: Unit()},
        "states": {TIMER: replace(ON, counts_down=True)},
    },
    "a pause": {
        "files": pause(until=time.time() + 9000, skipped=EVERY_KIND),
        "passes": {"apply": (9000, 3)},
    },
    "a revert": {
        "files": pause(command="revert", released=EVERY_KIND),
        "containers": [web(cpus=cpus("0-7")), running("job", cgroup_parent="hosttune-ci.slice")],
        "units": {"db.service": Unit(), "hosttune-ci.slice": Unit()},
    },
    "the first minute after a boot": {
        "passes": {"apply": (9000, 0)},
        "files": {"/proc/uptime": "40.00 1.00"},
    },
    "a stopped daemon's old failure": {"passes": {"apply": (30, 0), "daemon": (9000, 3)}},
    "the Debian package": {
        "texts": NOT_INSTALLED
        | {f"{LIB}/{name}": (ROOT / "systemd" / name).read_text() for name in UNITS}
        | {"/usr/bin/hosttune": "", "/etc/default/hosttune": 'HOSTTUNE_CONFIG="CONFIG_PATH"\n'}
    },
    "units that start hosttune another way": {
        "texts": installed(ETC, ["/opt/a b%/python", "-I", "-m", "hosttune"])
        | {"/opt/a b%/python": ""}
    },
    "a reload that every unit asks for": {
        "states": dict.fromkeys([*UNITS, "basic.target"], replace(ON, needs_reload=True))
    },
    "cgroup v1 under caps alone": {
        "edit": (CONFIG, "version: 1\nlanes: {ci: {cpus: 4-7, max_frequency: 4 GHz}}\n"),
        "files": {CONTROLLERS: ""},
    },
    "no Docker, and none named": {
        "edit": (CONFIG, "version: 1\nlanes: {ci: {cpus: 4-7}}\n"),
        "containers": None,
    },
    "a config of GPUs alone": {
        "edit": (CONFIG, "version: 1\n" + NO_GPUS[0]),
        "containers": [running("stray"), running("buildx_buildkit_a0"), running("act_runner")],
    },
    "legacy GPU containers under cgroupfs": {
        "containers": [web(cgroup="/docker/web", gpus=("0",), legacy_gpu=True)]
    },
    "a parent that covers the lane": {"units": {"system.slice": Unit(cpus=cpus("0-5"))}},
    "a lane's slice that has drifted": {
        "units": {"hosttune-ci.slice": Unit(cpus=cpus("0"))},
        "containers": [running("job", cgroup_parent="hosttune-ci.slice")],
    },
    "a container in a slice that a lane names": {
        "edit": ("[db.service]", "[db.service, system.slice]"),
        "units": {"system.slice": Unit()},
        "containers": [running("stray"), running("FORGEJO-ACTIONS-TASK-1"), running("act_runner")],
    },
    "workers pinned one to a CPU": {"files": threads(f"{SYSTEM}/db.service", "0", "1", "2-3")},
    "an affinity that covers the lane": {"states": {"db.service": UnitState(affinity=cpus("0-5"))}},
    "a narrow containerd whose containers inherit nothing": {
        "files": threads(f"{SYSTEM}/docker-web.scope", "0-3"),
        "states": {"containerd.service": UnitState(affinity=cpus("7"))},
    },
    "a slice's member on the slice's CPUs": {"files": threads(f"{CI}/build.scope", "4-7")},
    "drop-ins that ours outranks, or that pin nothing": {
        "texts": {
            f"{LIB}/db.service": "AllowedCPUs=7\n",
            f"{ETC}/db.service.d/10-early.conf": "AllowedCPUs=7\n",
            f"{ETC}/db.service.d/50-AllowedCPUs.conf": "AllowedCPUs=7\n",
            f"{ETC}/db.service.d/override.conf": "#AllowedCPUs=7\nAllowedMemoryNodes=0\n",
            f"{ETC}/db.service.d/override.conf.bak": "AllowedCPUs=7\n",
            f"{ETC}/other.service.d/override.conf": "AllowedCPUs=7\n",
            OURS: "AllowedCPUs=\nAllowedCPUs=0-3\n",
        }
    },
    "isolated CPUs in no lane": {"edit": ("4-7", "4-5"), "files": {f"{CPU}/isolated": "6-7"}},
    "a lane of one isolated CPU": {
        "edit": ("0-3", "[0]"),
        "files": {f"{CPU}/isolated": "0"},
    },
    "a cap below the table's top": {
        "files": policies("scaling_available_frequencies", "4300000 3000000")
    },
    "tuned installed and off": rival("tuned.service", UnitState()),
    "tuned where no lane sets a clock": rival("tuned.service", edit=NO_CAP),
    "power-profiles-daemon kept off the CPUs": rival(
        "power-profiles-daemon.service", start="ppd --block-driver=amd_pstate"
    ),
    "LACT on an AMD card": rival("lactd.service", texts={"/etc/lact/config.yaml": "1002:687F-"}),
    "LACT where no limit is set": rival("lactd.service", edit=NO_GPUS),
    "a unit that nothing starts": job(
        "ExecStart=nvidia-smi -pl 300", state=UnitState(started_by=("job.timer",))
    ),
    "a unit that sets what the config does not": job("ExecStart=nvidia-smi -pl 300", edit=NO_GPUS),
    "a unit that is allowed": job("# hosttune: allow", "ExecStart=nvidia-smi -pl 300"),
    "a command that a drop-in replaces": job(
        "ExecStart=nvidia-smi -pl 300",
        texts={f"{ETC}/job.service.d/a.conf": "ExecStart=\nExecStart=true\n"},
    ),
    "pins that follow the config, are allowed or do not run": script(
        'docker update --cpuset-cpus "$(hosttune get ci)" a\n'
        "docker update --cpuset-cpus 0-3 b # hosttune: allow\n"
        "# docker update --cpuset-cpus 0-3 c\ndocker update --cpus 2 d"
    ),
    "a script that only asks and talks": script(
        "nvidia-smi -q -d POWER\ncat /sys/x/scaling_max_freq >/tmp/log\n# nvidia-smi -pl 300\n"
        'echo "run nvidia-smi -pl 300"\ncpupower frequency-set -g performance\ntaskset -c 1 true\n'
        "nvidia-smi -pl 300 # hosttune: allow\ncat /opt/other.sh",
        **{"/opt/other.sh": "nvidia-smi -pl 300\n"},
    ),
    "a packaged script whose settings name no cap": script(
        '. /etc/default/x\n[ -z "$MAX" ] || cpupower frequency-set -u "$MAX"',
        **{"/etc/default/x": '#MAX=3GHz\nMAX=""\n'},
    ),
    "a packaged script for which 0 is no cap": script(
        'MAX="0"\n[ $MAX = 0 ] || OPTIONS="--max $MAX"\ncpufreq-set --cpu $cpu $OPTIONS'
    ),
    "cron lines that do not run": {
        "texts": {
            "/etc/debian_version": "13",
            "/etc/crontab": "#0 * * * * root nvidia-smi -pl 3\n@daily root cat %nvidia-smi -pl 3\n",
            "/etc/cron.d/gpu.disabled": "0 * * * * root nvidia-smi -pl 300\n",
        }
    },
    "a builder in a lane, and a job that has ended": {
        "containers": [running("buildx_buildkit_a0"), running("GITEA-ACTIONS-1", running=False)]
    },
    "a runner whose jobs a rule takes": runner("", edit=("[web]", "[web, FORGEJO-ACTIONS-*]")),
    "a runner whose jobs' image a rule takes": runner(
        "labels: [x:docker://node:22]", edit=("[web]", "[web, {image: node}]")
    ),
    "a runner that names a slice": runner("options: --cgroup-parent hosttune-ci.slice"),
    "a runner with a Docker of its own": runner("", "act_runner daemon", "DOCKER_HOST=tcp://dind"),
    "a runner with a Docker in its own container": {
        "files": process("act_runner daemon")
        | {"/proc/7/cgroup": "0::/system.slice/docker-web.scope", "/proc/8/comm": "dockerd"}
        | {"/proc/8/cgroup": "0::/system.slice/docker-web.scope/init"}
    },
    "a runner that uses no containers": runner("labels: [native:host]"),
    "GitLab's shell executor": gitlab('executor = "shell"'),
    "GitLab in a slice": gitlab('executor = "docker"\ncgroup_parent = "hosttune-ci.slice"'),
    "GitLab by label": gitlab(
        'executor = "docker"', edit=("[web]", "[web, {label: com.gitlab.gitlab-runner.managed}]")
    ),
    "quotas that just fit, beside a stopped container's": {
        "containers": [web(cpu_quota=4.0), running("buildx_a", running=False, cpu_quota=9.0)]
    },
    "a slice's quota over its members'": {
        "containers": [running("job", cgroup_parent="hosttune-ci.slice", cpu_quota=8.0)],
        "files": {f"{CI}/cpu.max": "400000 100000"},
    },
    "a named slice that holds another lane's tenants": {
        "edit": ("4 GHz,", "4 GHz, units: [system.slice],"),
        "units": {"system.slice": Unit()},
    },
    "a lane for other containers": {
        "edit": ("4 GHz,", "4 GHz, other_containers: true,"),
        "containers": [running("stray"), running("act_runner")],
    },
    "a container kept off one lane": {"containers": [running("stray", cpus=cpus("4-7"))]},
    "GPU containers that a reload cannot hurt": {
        "containers": [
            web(gpus=("void",), legacy_gpu=True),
            running("buildx_a", gpus=("1",)),
            running("buildx_b", gpus=("1",), legacy_gpu=True, running=False),
        ]
    },
    "persistenced with its default": persistenced("--verbose"),
    "persistenced switched back on": persistenced("--no-persistence-mode --persistence-mode"),
    "persistenced where no GPU is set": persistenced("--no-persistence-mode", edit=NO_GPUS),
    "one near card of two": {"containers": [web(gpus=("all",))]},
    "a card on no node": {
        "containers": [web(gpus=("1",))],
        "files": {f"{PCI}/0000:21:00.0/numa_node": "-1"},
    },
}


def report(result, code):
    assert result.exit_code == code, result.stdout + result.stderr
    return json.loads(result.stdout)


def statuses(document, status):
    return {check["id"] for check in document["checks"] if check["status"] == status}


def test_a_healthy_host_passes_every_check(doctor):
    result = doctor()
    note, tally = result.output.splitlines()
    assert (result.exit_code, tally) == (0, f"{len(CHECKS)} checks: {len(CHECKS)} passed")
    assert note.startswith("note: strangers may run on lanes protected, ci")


@pytest.mark.parametrize(("check", "saw"), [(c, saw) for c in CHECKS for saw in FAULTS[c]])
def test_a_fault_is_found_by_its_check_alone(doctor, check, saw):
    (finding,) = report(doctor("--format=json", **FAULTS[check][saw]), 1)["findings"]
    assert finding["check"] == check
    assert saw in finding["saw"]
    assert finding["why"] and finding["fix"] and shlex.split(finding["command"])


@pytest.mark.parametrize("name", FALSE_ALARMS)
def test_no_false_alarm(doctor, name):
    assert report(doctor("--format=json", **FALSE_ALARMS[name]), 0)["findings"] == []


@pytest.mark.parametrize(
    ("check", "changes"),
    [
        ("rival-cron", {"texts": {"/var/spool/cron/crontabs": DENIED}}),
        ("rival-unit", job("ExecStart=/root/job.sh", texts={"/root/job.sh": DENIED})),
        ("runner-jobs", runner(DENIED)),
        ("narrow-affinity", {"files": threads(f"{SYSTEM}/db.service", None)}),
        ("pass-recent", {"files": {LEDGER_PATH: "{"}}),
        ("floating", {"containers": None}),
        ("isolated-cpus", {"edit": ("cpus: 4-7", "cores: {near_gpu: 7}")}),
    ],
)
def test_what_cannot_be_read_outranks_findings_and_hides_none(doctor, check, changes):
    result = doctor("--format=json", **{**changes, "states": {TIMER: UnitState()}})
    document = report(result, 3)
    assert check in statuses(document, "unread") and check in result.stderr
    assert statuses(document, "found") == {"timer-enabled"}


@pytest.mark.parametrize("edit", [("cpus: 0-3", "cpus: 0-99"), ("400 W", "900 W"), ("gpus", "gpu")])
def test_a_refused_config_prints_no_result(doctor, edit):
    result = doctor("--format=json", edit=edit)
    assert (result.exit_code, result.stdout) == (2, "")


def test_names_stay_text(doctor):
    name = "a; rm -rf $HOME\x1b[2J"
    path = f"{ETC}/db.service.d/z{name}.conf"
    changes = {"texts": {path: "AllowedCPUs=6\n"}}
    (finding,) = report(doctor("--format=json", **changes), 1)["findings"]
    assert path in shlex.split(finding["command"])
    assert "\x1b" not in doctor(**changes).stdout


def test_a_runners_token_is_never_shown(doctor):
    result = doctor("--format=json", **gitlab('token = "glrt-secret"\nexecutor = "docker"'))
    assert result.exit_code == 1 and "secret" not in result.output


def test_no_fix_quietly_cuts_off_a_gpu(doctor):
    containers = [web(gpus=("0",), legacy_gpu=True, cpu_quota=8.0)]
    result = doctor("--format=json", **rival("tuned.service", containers=containers))
    findings = {finding["check"]: finding for finding in report(result, 1)["findings"]}
    assert "reloads systemd, so restart web" in findings["rival-daemon"]["fix"]
    assert "docker update" not in findings["oversubscribed"]["command"]


@pytest.mark.parametrize(
    ("changes", "command"),
    [
        (job("ExecStart=nvidia-smi -pl 300"), "sudo systemctl disable --now job.service"),
        (
            job("ExecStartPre=nvidia-smi -pl 300", "ExecStart=serve"),
            f"sudoedit {ETC}/job.service && sudo systemctl daemon-reload",
        ),
        (script("nvidia-smi -pl 300\nserve"), "sudoedit /opt/quiet.sh"),
        (
            job("ExecStart=docker run --cpuset-cpus=0-1 nginx"),
            f"sudoedit {ETC}/job.service && sudo systemctl daemon-reload",
        ),
    ],
)
def test_only_a_unit_that_does_nothing_else_is_to_be_stopped(doctor, changes, command):
    (finding,) = report(doctor("--format=json", **changes), 1)["findings"]
    assert finding["command"] == command


def test_a_pin_is_no_rival_where_the_config_names_no_container(doctor):
    without_containers = "version: 1\nlanes: {ci: {cpus: 4-7, max_frequency: 4 GHz}}\n"
    changes = script("docker update --cpuset-cpus 0-3 web")
    result = doctor("--format=json", edit=(CONFIG, without_containers), **changes)
    assert "rival-unit" in statuses(json.loads(result.stdout), "passed")


def test_a_recording_skips_what_it_cannot_answer(box):
    box.apply()
    before = box.path.read_bytes()
    document = box.json("doctor", code=1)
    assert statuses(document, "found") == {"timer-running", "floating", "legacy-gpu"}
    assert statuses(document, "passed") == {
        "strangers",
        "own-pin",
        "other-manager",
        *("pass-succeeded", "cgroup-v2", "docker-driver", "parent-slice", "isolated-cpus"),
        *("cap-cannot-bind", "runner-containers", "oversubscribed", "gpu-numa"),
        *("write-events", "fight", "lost-rule", "target-held", "shared-journal"),
    }
    assert all(check["reason"] for check in document["checks"] if check["status"] == "skipped")
    assert box.path.read_bytes() == before


def test_a_recording_of_hardware_alone_answers_for_the_hardware(tmp_path):
    box = Box(tmp_path, replace(HARDWARE, containers=None, units=None, gpus=None), CONFIG)
    passed = {"isolated-cpus", "cap-cannot-bind", "strangers", "own-pin", "other-manager"}
    passed |= {"write-events", "fight", "lost-rule", "target-held", "shared-journal"}
    assert statuses(box.json("doctor"), "passed") == passed


def test_the_manual_lists_every_check():
    _, table = (ROOT / "docs/troubleshooting.md").read_text().split("## What doctor checks")
    rows = re.findall(r"^\| `([a-z0-9-]+)` \|", table, re.M)
    assert rows[: len(CHECKS)] == [*CHECKS]
