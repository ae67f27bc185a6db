"""Known loads, measured through the kernel's own counters."""

import json

from pytest import approx

SPIN = ("sh", "-c", "while :; do :; done")

# Four workers run jobs of a moment each, every job in a cgroup that goes when it ends.
SHORT_JOBS = """
for worker in 1 2 3 4; do
  for ((n = 0; ; n++)); do
    job=/sys/fs/cgroup/hosttune.slice/hosttune-ci.slice/job-$worker-$n.scope
    mkdir $job
    (
      echo $BASHPID >$job/cgroup.procs
      end=$((${EPOCHREALTIME/./} + 800000))
      while ((${EPOCHREALTIME/./} < end)); do :; done
    )
    rmdir $job
  done &
done
wait
"""


def measure(guest, seconds, code):
    result = guest.hosttune("measure", "--duration", f"{seconds}s", "--format", "json", code=code)
    seen = json.loads(result.stdout)
    return seen, {tenant["name"]: tenant for tenant in seen["tenants"]}


def test_known_loads_measure_right_without_a_config(guest):
    guest.container("idle")
    guest.container("half", "--cpus=0.5", command=SPIN)
    on_card_1 = ("--runtime=nvidia", "--env=NVIDIA_VISIBLE_DEVICES=1", "--cpuset-cpus=2-3")
    guest.container("server", *on_card_1, command=(*SPIN, "sglang.launch_server"))
    guest.write("/dev/labgpu/1/utilization", "0\n")

    seen, tenants = measure(guest, 12, code=1)

    assert tenants["half"]["used"]["mean"] == approx(0.5, abs=0.06)
    assert tenants["half"]["quota"] == 0.5
    assert tenants["half"]["throttled"] == approx(0.5, abs=0.15)
    assert tenants["server"]["used"]["mean"] == approx(1, abs=0.06)
    assert tenants["server"]["waiting"] < 0.1
    assert tenants["server"]["cpus"] == "2-3"
    assert tenants["idle"]["used"]["peak"] < 0.01
    assert [(card["percent"]["mean"], card["watts"]) for card in seen["gpus"]] == [
        (90, 570),
        (0, 570),
    ]
    (finding,) = seen["findings"]
    assert (finding["kind"], finding["subject"]) == ("spinning_thread", "server")
    assert finding["evidence"]["gpus"] == [1]
    assert "--sleep-on-idle" in finding["fix"]


def test_short_jobs_fill_a_lane_while_the_energy_counters_wrap(guest):
    guest.config(
        "version: 1\nlanes:\n  protected: {cores: 0-2}\n"
        "  ci: {cores: rest, max_frequency: 4.5GHz}\n"
    )
    guest.hosttune("apply")
    guest.write("/run/lab-jobs", SHORT_JOBS)
    guest.write("/dev/labgpu/0/hang", "600\n")
    try:
        guest.sh("systemd-run --unit lab-jobs --slice hosttune-ci.slice bash /run/lab-jobs")
        seen, tenants = measure(guest, 22, code=1)  # socket 0 wraps every 21 s
    finally:
        guest.sh(
            "systemctl stop lab-jobs; rm /run/lab-jobs\n"
            "rmdir /sys/fs/cgroup/hosttune.slice/hosttune-ci.slice/job-*",
            check=False,
        )

    protected, ci, _ = seen["lanes"]
    assert ci["used"]["mean"] == approx(2, abs=0.2)
    assert tenants["lab-jobs.service"]["used"]["mean"] < 1
    assert ci["waiting"] > 0.5
    assert (protected["clock_khz"], ci["clock_khz"]) == (5_752_000, 4_500_000)
    watts = 2 * 20 + 6 * 25 + 2 * 25 * (4.5 / 5.752) ** 3
    assert seen["package_watts"] == approx(watts, rel=0.03)
    assert seen["celsius"] == approx(35 + 0.2 * watts, abs=0.5)
    assert [card["watts"] for card in seen["gpus"]] == [None, 570]
    (finding,) = seen["findings"]
    where = {"lane": "protected", "line": 3}
    assert finding["edits"] == [{**where, "key": "lend", "value": "{to: ci}"}]
    assert finding["evidence"]["move"] == [{**where, "key": "cores", "value": "[0]"}]
