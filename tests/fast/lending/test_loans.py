"""`lend` under the daemon, in simulated time."""

import json
from dataclasses import replace
from unittest.mock import patch

import pytest

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.data.busy_workstation import SENSOR
from hosttune.data.workstation import container
from hosttune.errors import Incomplete
from hosttune.machine import cgroups, resctrl
from hosttune.machine.instruments import GpuUsage
from hosttune.machine.ports import BORROWERS_PATH, LEDGER_PATH, LOANS_PATH, SPARE_LEDGER_PATH
from hosttune.machine.recorded.format import container_cgroup
from hosttune.machine.sysfs import CPU, CPUFREQ
from hosttune.passes.apply import apply
from hosttune.passes.metrics import METRICS_PATH
from hosttune.passes.request import Request
from hosttune.tenants.loans import Tally, read_loans
from hosttune.tenants.recall import Widening, read_widenings
from tests.fast.box import FAST, PEAK
from tests.fast.lending.host import BUILDER, CAP, CI, CONFIG, LENDABLE, PROD, Host
from tests.fast.resctrl_hosts import CacheBox

CI_SLICE = "hosttune-ci.slice"
LAST_CORE, TWO_CORES = CpuSet.parse("3,19"), CpuSet.parse("2-3,18-19")


@pytest.fixture
def host(box):
    box.start("job", cgroup_parent=CI_SLICE)
    host = Host(box)
    yield host
    assert host.uncapped == []


def test_idle_cores_are_lent_one_by_one_and_only_to_a_borrower_that_waits(host):
    assert host.wait(20, ci=24) == EMPTY
    steps = [host.wait(0.5, ci=48) for _ in range(30)]
    assert [*dict.fromkeys(steps)] == [EMPTY, LAST_CORE, TWO_CORES, LENDABLE]
    assert host.capped == CI | LENDABLE and host.runs_on("sglang") == PROD
    assert host.runs_on("node-exporter") == host.runs_on("/system.slice/nginx.service") == CI
    assert {each.cpus for each in host.containers.list() if each.name == BUILDER} == {CI}
    assert host.run("get", "ci", "cpus").stdout == f"{CI}\n"
    assert host.wait(12, ci=10) == EMPTY and host.capped == CI
    assert read_loans(host).tallies["prod"].recalls == 0 and host.log == []


@pytest.mark.parametrize(
    ("use", "spare", "lent"), [(0.2, 1, 3), (0.5, 1, 2), (2, 1, 1), (3, 1, 0), (0, 3, 1), (1, 3, 0)]
)
def test_the_spare_cores_stay_beside_those_in_use(box, use, spare, lent):
    host = Host(box, CONFIG.replace("{to: ci}", f"{{to: ci, spare: {spare}}}"))
    assert len(host.wait(15, ci=48, prod=use)) == 2 * lent


def test_a_rise_takes_all_back_with_no_pass_and_no_other_program(host):
    host.lend()
    containers, host.containers = host.containers, None
    units, host.units = host.units, None
    host.cgroup = {each.name: container_cgroup(each) for each in containers.list()}.get
    host.threads["sglang"] = 1
    host.work(0.04)
    host.daemon.lending.look()
    assert host.lent == EMPTY and host.capped == CI | LENDABLE
    host.daemon.write_loans(host.daemon.take_messages(0))
    assert host.capped == CI and host.log == []
    host.containers, host.units = containers, units


def test_each_recall_makes_it_keep_room_for_the_peak_for_longer(host):
    def seconds_until_all_is_lent():
        assert host.wait(0.1, prod=2) == EMPTY
        return next(2 * n for n in range(200) if host.wait(2, prod=0) == LENDABLE)

    host.lend()
    assert 55 < seconds_until_all_is_lent() < 70 and 110 < seconds_until_all_is_lent() < 130


def test_a_lender_that_waits_with_little_use_gets_all_back(host):
    host.lend()
    host._count(host.cgroup("prod-api-1"), used=0, waited=0.05)
    assert host.wait(0.3) == host.wait(30) == EMPTY
    tally = read_loans(host).tallies["prod"]
    assert (tally.recalls, round(tally.waited, 3)) == (1, 0.05)


@pytest.mark.parametrize(("user", "left"), [("sglang", LAST_CORE), (BUILDER, LENDABLE)])
def test_each_card_that_works_for_the_lender_counts_as_a_core(host, user, left):
    host.lend()
    host.files.put("/proc/77/cgroup", f"0::{host.cgroup(user)}\n")
    host.simulation.driver.cards = [GpuUsage(number, percent=90, pids=[77]) for number in (0, 1)]
    assert host.wait(15) == left


def test_whatever_has_the_whole_lane_borrows_and_a_narrower_pin_stays(box):
    box.start("in-slice", cgroup_parent=CI_SLICE)
    box.start("whole-lane", cgroup_parent=CI_SLICE, cpus=str(CI))
    box.start("narrow", cgroup_parent=CI_SLICE, cpus="5-6")
    box.start("buildx_gpu", gpus=("all",), legacy_gpu=True)
    vm = box.start_vm("runner", 77)
    host = Host(box, f"{CONFIG}    vms: [runner]\n    units: [nginx.service]\n").lend()
    borrowers = ("in-slice", "whole-lane", "buildx_gpu", vm, "/system.slice/nginx.service")
    assert {*map(host.runs_on, borrowers)} == {CI | LENDABLE}
    assert host.run("apply").output == host.run("check").output == ""
    assert host.wait(60) == LENDABLE and str(host.runs_on("narrow")) == "5-6"
    host.wait(0.1, prod=4)
    assert {*map(host.runs_on, borrowers)} == {CI} and str(host.runs_on("narrow")) == "5-6"
    assert host.run("apply").output == "" and host.log == []


@pytest.mark.parametrize("exclusive", ["true", "false"])
def test_the_children_of_a_named_slice_that_holds_the_lender_too_borrow(box, exclusive):
    config = CONFIG.replace('containers: ["buildx_*"]', "units: [system.slice]")
    host = Host(box, config.replace("exclusive: true", f"exclusive: {exclusive}")).lend()
    assert host.runs_on("/system.slice/nginx.service") == CI | LENDABLE
    assert host.run("apply").output == host.run("check").output == "" and host.wait(40) == LENDABLE
    assert host.wait(0.1, prod=4) == EMPTY and host.log == host.uncapped == []


def test_a_builder_borrows_beside_a_lender_that_is_all_in_its_slice(box):
    host = Host(box, CONFIG.replace("    containers: [sglang, prod-api-1]\n", ""))
    assert host.wait(12, ci=48) == LENDABLE
    assert host.runs_on("sglang") == host.runs_on("/system.slice/nginx.service") == CI


def test_a_job_that_starts_in_a_loan_gets_it_and_keeps_nothing(host):
    host.lend()
    job = host.containers.by_id["f" * 64] = replace(container("buildx_2", "any"), id="f" * 64)
    for name, text in {"cpuset.cpus": "", "cgroup.events": "populated 1"}.items():
        host.files.put(f"{cgroups.ROOT}{container_cgroup(job)}/{name}", f"{text}\n")
    request = Request(str(host.config_path), frozenset({"containers"}), frozenset({job.id}))
    assert apply(host, request, lambda *_: None).failures == []
    assert host.runs_on("buildx_2") == CI | LENDABLE
    host.wait(0.1, prod=4)
    assert host.runs_on("buildx_2") == host.containers.inspect(job.id).cpus == CI


@pytest.mark.parametrize("release", ["6.1.0", "6.12.0"])
def test_a_threads_own_affinity_outlasts_a_loan(box, release):
    box.put({"/proc/sys/kernel/osrelease": release})
    host = Host(box)
    host.files.put(f"{cgroups.ROOT}{host.cgroup(BUILDER)}/cgroup.threads", "70\n71\n")
    for thread, cpus in {70: CpuSet([5]), 71: CI}.items():
        host.files.put(f"/proc/{thread}/stat", f"{thread} (cc) S" + " 0" * 17 + " 7" * 20)
        host.files.put_affinity(thread, cpus)

    def affinities():
        return [host.files.read(f"/proc/{thread}/status").split()[1] for thread in (70, 71)]

    host.lend()
    assert affinities() == ["5", str(CI | LENDABLE)]
    host.wait(0.1, prod=4)
    assert affinities() == ["5", str(CI)]


def kill(host):
    host.files.remove_tree(f"/proc/{read_loans(host).author.pid}")


def lose_the_ledger(host):
    for path in (LEDGER_PATH, SPARE_LEDGER_PATH):
        host.state.remove(path)


ENDINGS = {
    "a stop": Host.stop_daemon,
    "a kill": lambda host: (kill(host), host.run("recall")),
    "a kill and the timer": lambda host: (kill(host), host.run("apply")),
    "a kill and a lost ledger": lambda h: (kill(h), lose_the_ledger(h), h.run("apply")),
    "a lost ledger and a kill": lambda h: (lose_the_ledger(h), kill(h), h.run("recall")),
    "a lost ledger and a pause": lambda h: (lose_the_ledger(h), h.run("pause", "1h")),
    "a lost ledger and a rise": lambda h: (lose_the_ledger(h), h.wait(0.1, prod=4)),
    "a recall by hand": lambda host: (host.run("recall"), host.wait(1.5)),
    "a kill and a typo": lambda h: (kill(h), h.edit("lend", "lnd"), h.run("recall")),
    "a hang and the timer": lambda host: (host.clock.sleep(200), host.run("apply")),
    "a pause": lambda host: host.run("pause", "1h"),
    "a release of the cards": lambda host: host.run("pause", "1h", "--release", "gpus"),
    "a release of the loans": lambda host: host.run("pause", "1h", "--release", "loans"),
    "an edit": lambda host: (host.edit("    lend: {to: ci}\n", ""), host.run("apply")),
    "a damaged file": lambda host: (host.files.put(LOANS_PATH, "{"), host.run("apply")),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_loan_ends_whole(host, ending):
    ENDINGS[ending](host.lend())
    assert (host.lent, host.capped) == (EMPTY, CI)
    assert host.runs_on("job") == CI
    assert "loans/" not in (host.files.read(SPARE_LEDGER_PATH) or host.files.read(LEDGER_PATH))
    assert host.files.read(BORROWERS_PATH) is None


def test_a_pause_gives_the_cap_back_whatever_else_was_due(box):
    hot = "{when: {cpu_above: 90 C, until_below: 80 C}, lanes: {ci: {max_frequency: 3 GHz}}}"
    host = Host(box, f"{CONFIG}profiles: {{hot: {hot}}}\n").lend()
    host.files.put(SENSOR, "95000\n")
    host.run("pause", "1h")
    assert (host.lent, host.capped) == (EMPTY, CI)


def test_a_lent_cpu_that_returns_in_a_pause_gets_its_own_cap(host):
    host.lend().files.put(f"{CPU}/online", "0-2,4-18,20-31\n")
    host.daemon.periodic_pass()
    host.run("pause", "1h")
    host.files.put(f"{CPU}/online", "0-31\n")
    host.daemon.periodic_pass()
    assert host.capped == CI


def test_an_edit_of_a_comment_ends_the_loan_in_silence(host):
    host.lend().edit("version: 1", "version: 1  # ours")
    assert host.run("check").output == host.run("apply").output == "" and host.capped == CI


def test_the_lenders_boost_and_a_floor_that_was_found_outlast_a_loan(box):
    box.set_policies("0-31", "boost", 1)
    box.set_policies("3", "scaling_min_freq", 3_000_000)
    config = CONFIG.replace("lend:", "boost: false\n    lend:")
    host = Host(box, f"{config}    min_frequency: 1 GHz\n").lend()

    def boost_and_floor():
        names = ("boost", "scaling_min_freq")
        return [int(host.files.read(f"{CPUFREQ}/policy3/{name}")) for name in names]

    assert boost_and_floor() == [0, 1_000_000]
    host.wait(0.1, prod=4)
    assert boost_and_floor() == [0, 3_000_000]


def test_nothing_is_lent_in_a_pause(host):
    host.lend().run("pause", "1h")
    before = host.wait(2), read_loans(host).tallies
    assert (host.wait(40), read_loans(host).tallies) == before and host.capped == CI
    host.run("resume")
    assert host.wait(12) == LENDABLE and host.log == []


def test_revert_leaves_nothing(host):
    host.lend().run("revert")
    host.wait(40)
    assert (host.runs_on(BUILDER), host.capped) == (PROD | CI, EMPTY)


@pytest.mark.parametrize(
    ("cores", "own"), [("0-1", "2-15,18-31"), ("0-5", "6-15,22-31"), ("12-15", "0-11,16-27")]
)
def test_a_lane_moves_only_after_the_loan(box, cores, own):
    box.start("buildx_gpu", gpus=("all",), legacy_gpu=True)
    host = Host(box).lend()
    host.edit("cores: 0-3", f"cores: {cores}")
    assert "drift" not in host.run("apply").output
    assert host.runs_on(BUILDER) == host.runs_on("buildx_gpu") == host.capped == CpuSet.parse(own)
    assert host.run("apply").output == ""


def test_a_hotplug_ends_the_loan_and_the_cpu_returns_with_its_own_cap(host):
    host.lend()
    for online in ("0-2,4-31", "0-31"):
        host.files.put(f"{CPU}/online", f"{online}\n")
        host.daemon.periodic_pass()
        assert host.lent == EMPTY and not host.daemon.lending.lent
    assert host.capped == CI and not any("drift" in line for line in host.log)


def test_a_recall_during_a_pass_is_not_undone_by_that_pass(host):
    write = host.files.write

    def recall_first(path, text):
        if path.endswith("cpuset.cpus"):
            host.files.write, host.threads["sglang"] = write, 4
            host.work(0.04)
            host.daemon.lending.look()
        write(path, text)

    host.files.write, host.threads[BUILDER] = recall_first, 48
    while not host.daemon.lending.lent:
        host.work(0.5)
        host.daemon.lending.look()
    host.daemon.write_loans(host.daemon.take_messages(0))
    assert host.lent == EMPTY and host.log == []


def breaking(host, word):
    write = host.files.write

    def failing(path, text):
        if word in path:
            raise Incomplete("Input/output error")
        write(path, text)

    host.files.write = failing


def test_a_core_that_cannot_be_capped_is_not_lent(host):
    breaking(host, "policy3/")
    assert {host.wait(1, ci=48) for _ in range(60)} == {EMPTY}
    assert "Input/output error" in host.log[0] and len(host.log) == len({*host.log})


@pytest.mark.parametrize("kinds", ["frequency", "frequency,loans"])
def test_a_pass_that_sets_no_cache_ceiling_lends_no_core(tmp_path, kinds):
    box = CacheBox(tmp_path)
    box.mount("amd")
    host = Host(box, f"{CONFIG}    max_cache: 50%\n")
    with patch.object(host.daemon, "write_loans"):  # the daemon's own pass is late
        assert host.wait(12, ci=48, prod=0) == EMPTY
    assert "lack the limits of lane ci" in host.run("apply", "--only", kinds, code=3).stderr
    assert host.lent == EMPTY
    host.run("apply")
    assert host.lent == TWO_CORES  # no more is lent while those lie idle
    assert resctrl.read_cpus(host.files, "hosttune-ci") == CI | TWO_CORES


def test_a_failure_that_passes_stops_the_loans_only_for_a_while(host):
    write = host.files.write
    breaking(host, "policy3/")
    assert host.wait(5, ci=48) == EMPTY
    host.files.write = write
    assert host.wait(45) == LENDABLE


def test_a_core_keeps_the_cap_while_the_borrower_cannot_leave(host):
    breaking(host.lend(), host.cgroup(BUILDER))
    assert host.wait(1, prod=4) == LENDABLE and host.capped == CI | LENDABLE
    assert "has not given them back" in host.run("apply", code=3).stderr


def test_an_outside_pin_is_still_drift(host):
    host.lend().files.set_cpuset(host.cgroup(BUILDER), "cpus", PROD | CI)
    assert "(lane ci, drift)" in host.run("check", code=1).stdout
    assert host.wait(40) == LENDABLE


def test_the_lenders_lower_cap_stays_and_its_own_settings_return(box):
    config = CONFIG.replace("lend:", "max_frequency: 3 GHz\n    lend:")
    host = Host(box, f"{config}    energy_preference: power\n").lend()
    preference = f"{CPUFREQ}/policy3/energy_performance_preference"
    assert (host.cap(3), host.cap(4), host.files.read(preference)) == (3_000_000, CAP, "power\n")
    host.wait(0.1, prod=4)
    assert host.files.read(preference) == "balance_performance\n" and host.log == []


def test_a_targets_cap_follows_the_core_and_the_borrower_does_not_make_the_lender_busy(box):
    target = "keep_below: {cpu_temperature: 70 C, by_slowing: [{lane: ci, down_to: 3 GHz}]}\n"
    profile = "profiles: {serving: {when: {busy: prod}, lanes: {ci: {max_frequency: 3 GHz}}}}\n"
    host = Host(box, CONFIG + target + profile).lend()
    host.wait(90)
    assert 3_000_000 < host.cap(3) == host.cap(4) < CAP and host.cap(0) == PEAK
    assert 66 < host.celsius <= 70 and not any("serving" in line for line in host.log)


def test_two_lenders_recall_apart(box):
    second = "  db: {cores: 4-5, lend: {to: ci}, containers: [prod-db-1]}\n  ci:"
    host = Host(box, CONFIG.replace("  ci:", second))
    host.wait(12, ci=48)
    assert str(host.runs_on(BUILDER)) == "1-3,5-15,17-19,21-31"
    host.wait(0.1, prod=4)
    assert str(host.runs_on(BUILDER)) == str(host.capped) == "5-15,21-31" and host.log == []


def test_status_and_the_metrics_show_the_loan(box):
    box.add_unit("hosttune-daemon.service", {})
    host = Host(box).lend()
    text = " ".join(host.run("status").stdout.split())
    assert "0 P 1 * 2 * 3 * 4 c" in text and "* on loan" in text and "the host matches it" in text
    assert "lends cores 1-3 to lane ci now, and at most cores 1-3; 0 recalls" in text
    assert "borrows cores 1-3 of lane prod" in text and "leaking" not in text
    host.wait(10)
    host.wait(1, prod=4)
    prod, ci = json.loads(host.run("status", "--format=json").stdout)["lanes"]
    assert ci["loan"] is None and 40 < prod["loan"].pop("lent_core_seconds") < 60
    lendable = {"to": "ci", "spare": 1, "lendable_cpus": str(LENDABLE)}
    assert prod["loan"] == lendable | {"lent_cpus": "", "recalls": 1}
    host.run("apply")
    assert 'hosttune_lane_recalls_total{lane="prod"} 1.0' in host.files.read(METRICS_PATH)


def test_without_a_daemon_check_says_that_nothing_is_lent(box):
    box.config_path.write_text(CONFIG)
    box.apply()
    assert "so lane prod lends nothing" in box.run("check", code=3).stderr


def test_the_first_format_of_each_file_is_read(host):
    host.files.put(LOANS_PATH, (FAST / "formats/loans-1.json").read_text())
    loans = read_loans(host)
    assert (loans.cpus, loans.tallies) == (TWO_CORES, {"prod": Tally(812.5, 3, 0.021)})
    host.files.put(BORROWERS_PATH, (FAST / "formats/borrowers-1.json").read_text())
    assert read_widenings(host) == {"/hosttune.slice/hosttune-ci.slice": Widening(CI, LENDABLE)}
    host.files.put("/proc/sys/kernel/random/boot_id", "the next boot\n")
    assert read_loans(host).tallies == read_widenings(host) == {}
