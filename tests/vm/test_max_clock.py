"""The ceiling on a card's clock, through NVML, and read from the lab's card itself."""

from tests.vm.hosts import apply, set_gpu

SUSPEND = "echo processors >/sys/power/pm_test; echo mem >/sys/power/state"


def lock(guest, index=0):
    """Its lowest and its highest clock, in MHz."""
    read = f"cat /dev/labgpu/{index}/{{}} 2>/dev/null || true"
    return [int(guest.sh(read.format(name)).stdout or 0) for name in ("lock_floor", "lock")]


def test_a_ceiling_is_set_healed_set_again_after_a_resume_and_reset(guest):
    guest.config("version: 1\ngpus: {0: {max_clock: 2100 MHz}}\n")
    assert "gpu 0: max_clock none -> 2100 MHz (config)" in apply(guest)
    floor, ceiling = lock(guest)
    assert 0 < floor < 300 and ceiling == 2100
    assert guest.gpu(0).persistence and lock(guest, 1)[1] == 0

    set_gpu(guest, 0, "lock", 0)
    assert apply(guest) == ["gpu 0: max_clock 2400 MHz -> 2100 MHz (drift)"]
    assert lock(guest)[1] == 2100

    set_gpu(guest, 0, "demand", 600)  # an idle card shows nothing of a lost lock
    set_gpu(guest, 0, "lock", 0)
    assert apply(guest) == []
    guest.sh(f"{SUSPEND}; echo none >/sys/power/pm_test")
    assert apply(guest) == ["gpu 0: max_clock none -> 2100 MHz (hardware)"]
    assert lock(guest)[1] == 2100

    guest.hosttune("revert")
    assert lock(guest)[1] == 0 and not guest.gpu(0).persistence
