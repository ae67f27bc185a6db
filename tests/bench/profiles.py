"""What profiles cost a quiet pass, and how soon the daemon switches, in the lab's guest."""

from tests.bench.quiet_pass import medians
from tests.vm.guest import CONFIG
from tests.vm.hosts import CAP_KHZ, TEMPERATURE, apply, config, when_the_cap_is

HOT_KHZ = 3_000_000
HOT = "when: {cpu_above: 85 C, until_below: 75 C}, lanes: {ci: {max_frequency: 3 GHz}}"
# Eight by time, of which one is on at any hour, one by hand, and one by heat.
TEN = "".join(
    [
        "profiles:\n",
        *(
            f"  shift-{n}: {{when: {{days: Mon-Sun, hours: {3 * n:02}:00-{3 * n + 3:02}:00}},"
            f" lanes: {{ci: {{max_frequency: {CAP_KHZ} kHz}}}}}}\n"
            for n in range(8)
        ),
        "  sprint: {lanes: {ci: {max_frequency: none}}}\n",
        f"  hot: {{{HOT}}}\n",
    ]
)


def ten_profiles(figures, guest):
    """The two configs take turns, and each is applied before it is timed."""
    plain, times = config("[0]", containers=False), {}
    guest.sh(f"echo 50000 >{TEMPERATURE}")
    for _ in range(11):
        for text in (plain, plain + TEN):
            guest.write(CONFIG, text)
            apply(guest)
            times.setdefault(text, []).extend(medians(guest, "hosttune apply", rounds=1))
    assert apply(guest) == [], "the pass is not quiet"
    without, with_ten = (sorted(each)[len(each) // 2] for each in times.values())
    detail = f"{with_ten:.2f} s against {without:.2f} s"
    figures.add("quiet apply with ten profiles / without", with_ten / without, 1.1, detail)

    guest.hosttune("install")
    guest.sh("systemctl stop hosttune.timer hosttune.service")
    start, end = when_the_cap_is(guest, HOT_KHZ, f"echo 99000 >{TEMPERATURE}")
    figures.add("seconds from a hot sensor to the lower cap", end - start, 10)
