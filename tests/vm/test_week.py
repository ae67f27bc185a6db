"""CI stalls production's disk, and an hour later one command gives the cause and the fix."""

import json
import re

from hosttune.install.unit_files import DAEMON, render_unit
from hosttune.machine.ports import WEEK_PATH
from tests.vm import scarcity
from tests.vm.guest import CONFIG

DISK_MEGABYTES = 20
LANES = """version: 1
lanes:
  protected:
    cores: [0]
    units: [lab-db.service]
  ci:
    cores: rest
"""
DATABASE = "while :; do dd if=/dev/labdisk of=/dev/null bs=4k count=200 iflag=direct; done"
FLOOD = "while :; do dd if=/dev/zero of=/dev/labdisk bs=16M count=64 oflag=direct; done"
SQL = """
import sqlite3, sys
with sqlite3.connect(f"file:{sys.argv[1]}?mode=rw", 20, uri=True) as database:
    print(database.execute(sys.argv[2]).fetchall())
"""


def sql(guest, statement):
    return guest.sh(scarcity.python(SQL, WEEK_PATH, statement), check=False).stdout.strip()


def test_one_command_explains_a_stall_of_an_hour_ago(guest):
    guest.config(LANES)
    unit = render_unit(DAEMON, ["/opt/hosttune/bin/hosttune"], CONFIG)
    guest.write(f"/etc/systemd/system/{DAEMON}", unit)
    with scarcity.disk(guest, DISK_MEGABYTES):
        try:
            quiet = ("StandardError=null", "IOAccounting=yes")
            guest.service("lab-db", *quiet, command=("sh", "-c", DATABASE))
            guest.sh(f"systemctl start {DAEMON}")
            guest.service("lab-job", *quiet, "Slice=hosttune-ci.slice", command=("sh", "-c", FLOOD))
            # The daemon's first write, from inside its sandbox.
            guest.until(lambda: sql(guest, "SELECT 1 FROM samples LIMIT 1") == "[(1,)]", 120)
            status = json.loads(guest.hosttune("status", "--format=json").stdout)
            guest.sh(f"systemctl kill --signal=KILL {DAEMON}; systemctl stop {DAEMON}")
        finally:
            guest.sh("systemctl stop lab-db lab-job", check=False)
    assert status["lanes"][0]["usage"]["tenants"]["lab-db.service"]["disk_waiting"] > 0.1
    assert not [line for line in guest.journal(DAEMON) if "usage" in line]
    assert guest.sh(f"stat -c %a {WEEK_PATH}").stdout == "600\n"
    assert sql(guest, "UPDATE samples SET time = time - 3600") == "[]"

    text = guest.hosttune("measure", "--since", "-2h", code=1).stdout
    cause = (
        r"lane protected \(lab-db\.service\) waited for disks \d+% of the time .*, "
        r"while lane ci \(lab-job\.service\) wrote up to ([0-9.]+) MB/s on labdisk"
    )
    found, edit = re.search(cause, text), re.search(r"lanes\.ci, line \d+:  (disk_max: .*)", text)
    assert found and edit, text
    assert DISK_MEGABYTES / 4 < float(found[1]) < DISK_MEGABYTES * 1.25, text
    assert text.count("no samples for") == 2 and "waits for disks" in text
    guest.config(f"{LANES}    {edit[1]}\n")
    guest.hosttune("check", "--config-only")

    assert "sudo" in guest.hosttune("measure", "--since=-2h", user="tester", code=3).stderr
    history = json.loads(guest.hosttune("history", "--kind=gpus", "--format=json").stdout)
    boot = guest.read("/proc/sys/kernel/random/boot_id").strip().replace("-", "")
    assert [each["id"] for each in history["boots"]].count(boot) == 1
    wrong_way = guest.hosttune("history", "--since=-1h", "--until=-2h", code=2)
    assert "is before --since" in wrong_way.stderr
