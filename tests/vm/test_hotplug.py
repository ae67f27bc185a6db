"""The daemon hears of a CPU that comes back."""

from tests.vm.hosts import capped, config, set_online


def test_a_cpu_that_comes_back_does_not_wait_for_the_periodic_pass(guest):
    guest.config(config(containers=False).replace("4.5 GHz", "5 GHz"))
    guest.sh("hosttune install; systemctl stop hosttune.timer hosttune.service")
    set_online(guest, False, 7)
    guest.config(config(containers=False))
    # The next periodic pass is then 30 seconds away.
    guest.sh("systemctl reload hosttune-daemon")
    guest.becomes(lambda: guest.caps()[6], 4_500_000)
    guest.sh("flock /run/hosttune/lock true")
    set_online(guest, True, 7)
    guest.becomes(guest.caps, capped(*range(2, 8)), timeout=15)
