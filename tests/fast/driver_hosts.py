"""Eight cores under a cpufreq driver of the test's choice."""

from hosttune.machine.sysfs import CPUFREQ, INTEL_PSTATE
from tests.fast.box import Box
from tests.fast.machines import driver_files, machine

PEAK, ALL = 5_000_000, "0-7"
TABLE = (1_500_000, 1_900_000, 2_400_000)
CAP, GOVERNOR = "scaling_max_freq", "scaling_governor"
PREFERENCE = "energy_performance_preference"
BOOST, NO_TURBO = f"{CPUFREQ}/boost", f"{INTEL_PSTATE}/no_turbo"


def driver_host(folder, driver, keys="", files=None):
    """Eight cores of one thread, and a lane `ci` on 4-7 with these keys."""
    steps = TABLE if driver == "acpi-cpufreq" else ()
    box = Box(folder, machine(8, threads=1, steps=steps))
    start_driver(box, driver)
    box.put(files or {})
    set_lane(box, keys)
    return box


def start_driver(box, driver):
    cap = TABLE[-1] if driver == "acpi-cpufreq" else PEAK
    for file, value in (driver_files(driver) | {CAP: cap}).items():
        box.set_policies(ALL, file, value)


def set_lane(box, keys):
    box.config(f"lanes: {{protected: {{cores: 0-3}}, ci: {{cores: rest, {keys}}}}}")


def each(file, values):
    return {f"{CPUFREQ}/policy{cpu}/{file}": value for cpu, value in enumerate(values)}


def about_cpus(lines):
    return [line for line in lines if ".slice" not in line]


def status(box, code=0):
    return " ".join(box.run("status", code=code).stdout.split())
