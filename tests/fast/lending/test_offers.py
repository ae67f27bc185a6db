"""What `lend` may say, and which cores it then offers."""

import pytest

from hosttune.cpuset import CpuSet
from hosttune.machine.sysfs import CPUFREQ


def lanes(box, prod, ci="", db="", cores="cores: 0-3"):
    box.config(
        f"lanes:\n  prod: {{{cores}, {prod}}}\n  db: {{cores: 14-15, {db}}}\n"
        f"  ci: {{cores: 4-13, {ci}}}\n"
    )


def lendable(box):
    return box.json("status")["lanes"][0]["loan"]["lendable_cpus"]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (["lend: {to: prod}"], "a lane cannot lend to itself; name the lane that is short"),
        (["lend: {to: cii}"], "the config has no lane 'cii'; did you mean ci?"),
        (["lend: ci"], "`to` must name the borrower; write {to: ci}"),
        (["lend: {spare: 1}"], "`to` must name the borrower"),
        (["lend: {to: [ci, db]}"], "lend"),
        (["lend: {to: ci, spar: 1}"], "did you mean spare?"),
        (["lend: {to: ci, spare: 0}"], "write 1 or more"),
        (["lend: {to: ci, spare: 4}"], "it has 4 cores, and keeps as many spare; write `spare: 3`"),
        (["lend: {to: ci}", "lend: {to: prod}"], "so it cannot lend too; keep one of the two"),
        (["lend: {to: ci}", "lend: {to: db}"], "remove this, or have lane prod lend to lane db"),
        (["lend: {to: ci}", "", "", "cpus: 0-3"], "it has no whole core"),
    ],
)
def test_what_cannot_be_lent_is_refused_with_its_fix(box, keys, said):
    before = box.settings()
    lanes(box, *keys)
    assert said in box.run("apply", code=2).stderr and box.settings() == before


def test_a_profile_cannot_lend(box):
    lanes(box, "")
    box.edit("lanes:", "profiles: {night: {lanes: {prod: {lend: {to: ci}}}}}\nlanes:")
    assert "a profile sets only" in box.run("apply", code=2).stderr


def test_none_lends_nothing(box):
    lanes(box, "lend: None")
    box.apply()
    assert box.run("check") and box.json("status")["lanes"][0]["loan"] is None


def share_clocks(box, groups):
    """As a driver with one policy for several cores does."""
    for cpus in map(CpuSet.parse, groups):
        others = tuple(f"{CPUFREQ}/policy{cpu}/" for cpu in cpus if cpu != cpus.lowest)
        gone = {path: None for path in box.recording().files if path.startswith(others)}
        box.put(gone | {f"{CPUFREQ}/policy{cpus.lowest}/related_cpus": cpus})


@pytest.mark.parametrize(
    ("ci", "cpus"), [("", "1-3,17-19"), ("max_frequency: 4 GHz", "2-3,18-19")], ids=["alike", "not"]
)
def test_cores_that_share_a_clock_go_to_another_cap_only_together(box, ci, cpus):
    share_clocks(box, ["0-1,16-17", "2-3,18-19"])
    lanes(box, "lend: {to: ci}", ci)
    assert lendable(box) == cpus


def test_one_clock_for_the_whole_lender_leaves_nothing_for_another_cap(box):
    share_clocks(box, ["0-3,16-19"])
    lanes(box, "lend: {to: ci}", "max_frequency: 4 GHz")
    assert "share a clock with those that it must keep" in box.run("apply", code=2).stderr


def test_cores_that_go_offline_refuse_no_accepted_config(box):
    lanes(box, "lend: {to: ci, spare: 3}")
    box.apply()
    box.set_online("0-2,4-18,20-31")
    assert "lane prod has nothing to lend" in box.run("apply", code=3).stderr
