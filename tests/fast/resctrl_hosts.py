"""The reference workstation, with its two L3 caches, as if it had one or another resctrl."""

from hosttune.machine import resctrl
from hosttune.machine.resctrl import FILESYSTEMS, MOUNTS, ROOT
from hosttune.machine.sysfs import CPUINFO
from tests.fast.box import Box


def _cache(ways, fewest, of_devices, closids):
    return {
        "cbm_mask": f"{(1 << ways) - 1:x}",
        "min_cbm_bits": fewest,
        "shareable_bits": of_devices,
        "num_closids": closids,
    }


def _bandwidth(lowest, granularity, is_linear, closids):
    return {
        "min_bandwidth": lowest,
        "bandwidth_gran": granularity,
        "delay_linear": int(is_linear),
        "thread_throttle_mode": "max" if is_linear else "undefined",
        "num_closids": closids,
    }


_INTEL = {"L3": _cache(11, 1, "600", 16), "MB": _bandwidth(10, 10, True, 8)}
_AMD = {"L3": _cache(16, 0, "0", 16), "MB": _bandwidth(0, 1, False, 16)}
_CDP = dict.fromkeys(("L3DATA", "L3CODE"), _cache(12, 1, "c00", 8))

# By name: the folders of `info`, the default group's schemata, and the mount's options.
HOSTS = {
    "amd": (_AMD, "    MB:0=2048;1=2048\n    L3:0=ffff;1=ffff", "rw"),
    "intel": (_INTEL, "    L3:0=7ff;1=7ff\n    MB:0=100;1=100", "rw"),
    "mba_MBps": (_INTEL, "L3:0=7ff;1=7ff\nMB:0=4294967295;1=4294967295", "rw,mba_MBps"),
    "cdp": (_CDP, "L3DATA:0=fff;1=fff\nL3CODE:0=fff;1=fff", "rw,cdp"),
    "haswell": ({"L3": _cache(20, 2, "c0000", 4)}, "L3:0=fffff;1=fffff", "rw"),
    "l2": (
        {"L3": _cache(12, 1, "3", 16), "L2": _cache(8, 1, "0", 8)},
        "L2:0=ff;1=ff\nL3:0=fff;1=fff",
        "rw",
    ),
}


class CacheBox(Box):
    def mount(self, host):
        info, schemata, options = HOSTS[host]
        files = {f"info/{name}/{file}": v for name in info for file, v in info[name].items()}
        files |= {"schemata": schemata, "cpus_list": "0-31", "mode": "shareable"}
        self.put_resctrl(files | {"info/last_cmd_status": "ok"})
        self.put({MOUNTS: f"/dev/sda1 / ext4 rw 0 0\nresctrl {ROOT} resctrl {options} 0 0\n"})
        self.processor("cat_l3 mba", "resctrl")

    def unmount(self):
        self.put({MOUNTS: None} | {p: None for p in self.recording().files if p.startswith(ROOT)})

    def processor(self, flags, filesystem):
        cpuinfo = f"flags\t: fpu {flags}\n" if flags is not None else "Features\t: fp\n"
        self.put({CPUINFO: cpuinfo, FILESYSTEMS: f"nodev\tsysfs\nnodev\t{filesystem}\n"})

    def put_resctrl(self, files):
        self.put({f"{ROOT}/{name}": f"{text}\n" for name, text in files.items()})

    def limit(self, keys):
        """Gives the lane `ci` these keys, in place of those that it had."""
        lines = self.config_path.read_text().splitlines(keepends=True)
        kept = (line for line in lines if "max_cache" not in line and "max_bandwidth" not in line)
        self.config_path.write_text("".join(kept))
        added = "".join(f"\n    {key}: {value}" for key, value in keys.items())
        self.edit("\n  ci:", f"\n  ci:{added}")

    def tool(self, verb, *arguments):
        """As another program does, through the kernel."""
        machine = self.machine()
        getattr(machine.resctrl, verb)(*arguments)
        self.save(machine.recording())

    def groups(self):
        """By name, the CPUs and then the lines of the schemata."""
        files = self.machine().files
        return {
            name: [
                files.read(f"{ROOT}/{name}/cpus_list").strip(),
                *files.read(f"{ROOT}/{name}/schemata").split(),
            ]
            for name in resctrl.group_names(files)
        }
