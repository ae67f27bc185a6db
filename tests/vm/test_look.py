"""`init` and `status` against a real kernel, systemd and Docker."""

import json

import yaml

from tests.vm.guest import CONFIG, PEAK_KHZ
from tests.vm.hosts import set_cap


def test_init_adopts_the_guest_and_status_shows_it(guest):
    guest.container("gitlab-runner", "--cpuset-cpus=4-7")
    guest.container("bystander")
    set_cap(guest, 4_500_000, 4, 5, 6, 7)
    guest.hosttune("init", "-o", CONFIG)
    text = guest.read(CONFIG)
    lanes = yaml.safe_load(text)["lanes"]
    assert lanes["protected"]["cores"] == "0-1"
    assert (lanes["ci"]["max_frequency"], lanes["ci"]["containers"][0]) == (
        "4.5 GHz",
        "gitlab-runner",
    )
    assert "400 W to 600 W" in text

    guest.hosttune("apply")
    assert guest.caps() == {cpu: 4_500_000 if cpu >= 4 else PEAK_KHZ for cpu in range(8)}
    status = json.loads(guest.hosttune("status", "--format", "json").stdout)
    assert [(t["name"], t["cpus"], t["state"]) for t in status["lanes"][1]["tenants"]] == [
        ("gitlab-runner", guest.container_cpus("gitlab-runner"), "in place")
    ]
    assert (status["unassigned"], status["differences"]) == (["bystander"], [])

    # Docker's socket is closed to this user, so the pin is read from the kernel.
    page = " ".join(guest.hosttune("status", user="tester", code=3).stdout.split())
    for part in ("0 P 1 P", "2 c 3 c", "in place gitlab-runner", "GPU 1", "Permission denied"):
        assert part in page
    assert "timer not installed" in page
