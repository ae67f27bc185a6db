# max_cache and max_bandwidth. test_cache.py plays these after one `apply` of the reference config,
# whose lane ci has the CPUs 4-15,20-31. `groups` is every group in resctrl but the default one.

a tenant moves only onto CPUs that have its ceiling:
  - do: [[mount, amd], [limit, {max_cache: 50%}]]
  - do: [[edit, "cores: 0-3", "cores: 0-1"]]
    run: [apply, --only, "frequency,containers"]
    exit: 3
    says: [the CPUs of lane ci are not capped yet]
    groups: {hosttune-ci: ["4-15,20-31", "MB:0=2048;1=2048", "L3:0=ff;1=ff"]}
  - says: ["container forgejo-runner: cpus 4-15,20-31 -> 2-15,18-31"]
    groups: {hosttune-ci: ["2-15,18-31", "MB:0=2048;1=2048", "L3:0=ff;1=ff"]}

a CPU in another tool's group does not hold up a move:
  - do: [[mount, amd], [limit, {max_cache: 50%}]]
  - do:
      - [tool, make_group, theirs]
      - [tool, write, theirs, cpus_list, "2"]
      - [edit, "cores: 0-3", "cores: 0-1"]
    exit: 3
    says: ["container forgejo-runner: cpus 4-15,20-31 -> 2-15,18-31", another tool's group]
    never: [not capped yet]

set, healed, edited and lifted on AMD:
  - do: [[mount, amd], [limit, {max_cache: 50%, max_bandwidth: 20 GB/s}]]
    run: [check]
    exit: 1
    groups: {}
  - log:
      - max_bandwidth 20 GB/s of lane ci holds for each of its 2 L3 caches, so the lane may use 40 GB/s in all
      - "group hosttune-ci: max_cache none -> 50% in ways 0-7 (lane ci, config)"
      - "group hosttune-ci: max_bandwidth none -> 20 GB/s (lane ci, config)"
      - "group hosttune-ci: cpus none -> 4-15,20-31 (lane ci, config)"
    groups: &amd {hosttune-ci: ["4-15,20-31", "MB:0=160;1=160", "L3:0=ff;1=ff"]}
  - log: []
  - run: [check]
    says: [40 GB/s in all]
  - do: [[tool, write, hosttune-ci, schemata, "MB:1=2048"]]
    run: [status]
    says: [at most 50%, but its group has 20 GB/s / none]
  - log: ["group hosttune-ci: max_bandwidth 20 GB/s / none -> 20 GB/s (lane ci, drift)"]
  - do: [[tool, write, hosttune-ci, cpus_list, "0-15"]]
    says: ["cpus 0-15,20-31 -> 4-15,20-31 (lane ci, drift)"]
    groups: *amd
  - do: [[tool, remove_group, hosttune-ci]]
    says: ["cpus none -> 4-15,20-31 (lane ci, drift)"]
    groups: *amd
  - do: [[limit, {max_cache: 25%, max_bandwidth: none}]]
    log:
      - "group hosttune-ci: max_cache 50% in ways 0-7 -> 25% in ways 0-3 (lane ci, config)"
      - "group hosttune-ci: max_bandwidth 20 GB/s -> none (lane ci, config)"
    groups: {hosttune-ci: ["4-15,20-31", "MB:0=2048;1=2048", "L3:0=f;1=f"]}
  - do: [[limit, {}]]
    log:
      - "group hosttune-ci: max_cache 25% in ways 0-3 -> none (lane ci, config)"
      - "group hosttune-ci: cpus 4-15,20-31 -> none (lane ci, config)"
    groups: {}
  - log: []

Intel's ceilings are rounded down, where the kernel would round up:
  - do: [[mount, intel], [limit, {max_cache: 50%, max_bandwidth: 45%}]]
    says: [is rounded down to 5 of 11 ways, 45% of lane ci is rounded down to 40%]
    groups: {hosttune-ci: ["4-15,20-31", "L3:0=1f;1=1f", "MB:0=40;1=40"]}
  - log: []

code and data get the same ways under cdp:
  - do: [[mount, cdp], [limit, {max_cache: 25%}]]
    groups: {hosttune-ci: ["4-15,20-31", "L3DATA:0=7;1=7", "L3CODE:0=7;1=7"]}
  - log: []

under mba_MBps the unit is a rate:
  - do: [[mount, mba_MBps], [limit, {max_bandwidth: 2 GiB/s}]]
    groups: {hosttune-ci: ["4-15,20-31", "L3:0=7ff;1=7ff", "MB:0=2040;1=2040"]}
    says: [is rounded down to]
  - log: []

the ways of devices are avoided, and L2 is as the default group has it:
  - do: [[mount, l2], [tool, write, "", schemata, "L2:1=f"], [limit, {max_cache: 25%}]]
    groups: {hosttune-ci: ["4-15,20-31", "L2:0=ff;1=f", "L3:0=1c;1=1c"]}
  - do: [[tool, write, hosttune-ci, schemata, "L2:0=1"]]
    says: ["max_cache L2:0=1;1=f L3:0=1c;1=1c -> 25% in ways 2-4 (lane ci, drift)"]

lanes in one L3 lie side by side, and swap CPUs:
  - do: [[mount, amd], [limit, {max_cache: 25%}], [edit, "  protected:", "  protected:\n    max_cache: 75%"]]
    groups:
      hosttune-ci: ["4-15,20-31", "MB:0=2048;1=2048", "L3:0=f000;1=f000"]
      hosttune-protected: ["0-3,16-19", "MB:0=2048;1=2048", "L3:0=fff;1=fff"]
  - do: [[edit, "cores: 0-3", "cores: 4-7"]]
    groups:
      hosttune-ci: ["0-3,8-19,24-31", "MB:0=2048;1=2048", "L3:0=f000;1=f000"]
      hosttune-protected: ["4-7,20-23", "MB:0=2048;1=2048", "L3:0=fff;1=fff"]
  - log: []

a group follows its lane through a rename and hotplug:
  - do: [[mount, haswell], [limit, {max_cache: 20%}]]
  - do: [[edit, "  ci:", "  builds:\n    former_names: [ci]"]]
    groups: &builds {hosttune-builds: ["4-15,20-31", "L3:0=f;1=f"]}
  - do: [[set_online, "0-14,16-30"]]
    never: [group]
    groups: {hosttune-builds: ["4-14,20-30", "L3:0=f;1=f"]}
  - do: [[set_online, 0-31]]
    says: ["cpus 4-14,20-30 -> 4-15,20-31 (lane builds, hardware)"]
    groups: *builds

an L3 whose CPUs all come back starts without ceilings, and gets them again:
  - do: [[mount, haswell], [limit, {max_cache: 20%}]]
  - do:
      - [set_online, "0-7,16-23"]
      - [put_resctrl, {schemata: "L3:0=fffff", hosttune-ci/schemata: "L3:0=f"}]
    never: [group]
  - do:
      - [set_online, 0-31]
      - [put_resctrl, {schemata: "L3:0=fffff;1=fffff", hosttune-ci/schemata: "L3:0=f;1=fffff"}]
    never: [drift]
    groups: {hosttune-ci: ["4-15,20-31", "L3:0=f;1=f"]}

CPUs stay limited under a tenant that could not be moved:
  - do: [[mount, haswell], [limit, {max_cache: 20%}]]
  - do: [[stop_docker], [edit, "cores: 0-3", "cores: 12-15"]]
    exit: 3
    says: ["-> 0-11,16-27 (lane ci, config) deferred: container"]
    groups: {hosttune-ci: ["4-15,20-31", "L3:0=f;1=f"]}
  - exit: 3
    groups: {hosttune-ci: ["4-15,20-31", "L3:0=f;1=f"]}
  - do: [[start_docker]]
    says: ["cpus 0-31 -> 0-11,16-27 (lane ci, config)"]
    groups: {hosttune-ci: ["0-11,16-27", "L3:0=f;1=f"]}

another tool keeps its CPUs, its ways and its group:
  - do:
      - [mount, haswell]
      - [tool, write, "", schemata, "L3:0=ffff0;1=ffffc"]
      - [tool, make_group, COS1]
      - [tool, write, COS1, schemata, "L3:0=f;1=3"]
      - [tool, write, COS1, cpus_list, 3-5]
      - [put_resctrl, {COS1/mode: exclusive, COS1/tasks: "77", mon_groups/watch/cpus_list: "6"}]
      - [limit, {max_cache: 20%}]
    exit: 3
    says:
      - "CPUs 4-5 of lane ci are not limited: they are in /sys/fs/resctrl/COS1, another tool's"
      - "CPUs 6 of lane ci are not limited: they are in /sys/fs/resctrl/mon_groups/watch"
      - do not hold for tasks that another tool has put into group COS1
    groups:
      COS1: &theirs ["3-5", "L3:0=f;1=3"]
      hosttune-ci: ["7-15,20-31", "L3:0=f0;1=3c"]
  - run: [status]
    exit: 3
    says: [but not on CPUs 4-6]
  - run: [revert]
    groups: {COS1: *theirs}

a ceiling never gives more than the default group has:
  - do:
      - [mount, intel]
      - [tool, write, "", schemata, "L3:0=7\nMB:0=30;1=30"]
      - [limit, {max_cache: 50%, max_bandwidth: 40%}]
    says: [is cut by resctrl's default group to 3 of 11 ways, 40% of lane ci limits nothing]
    groups: {hosttune-ci: ["4-15,20-31", "L3:0=7;1=1f", "MB:0=30;1=30"]}

the last slot goes from a lane's old name to its new one:
  - do: [[mount, haswell], [tool, make_group, a], [tool, make_group, b], [tool, make_group, c]]
  - do: [[limit, {max_cache: 20%}]]
    exit: 3
    says: ["lane ci is not limited: the processor has no room for its group beside a, b, c"]
  - do: [[put_resctrl, {c/mode: pseudo-locked, c/cpus_list: "0-7,16-23", c/schemata: "L3:0=80000"}]]
  - do: [[edit, "  ci:", "  builds:\n    former_names: [ci]"]]
    groups:
      a: &idle ["", "L3:0=fffff;1=fffff"]
      b: *idle
      c: ["0-7,16-23", "L3:0=80000"]
      hosttune-builds: ["4-15,20-31", "L3:0=f;1=f"]

the kernel's own reason is shown:
  - do: [[mount, haswell], [limit, {max_cache: 20%}]]
  - do: [[put_resctrl, {hosttune-ci/mode: exclusive}], [limit, {max_cache: 30%}]]
    exit: 3
    says: ["failed: writing schemata: Invalid argument (Overlaps with other group)"]

a pause, a revert and a lost ledger:
  - do: [[mount, amd], [limit, {max_cache: 50%, max_bandwidth: 20 GB/s}]]
  - run: [pause, 1h, --release, cache]
    groups: {}
  - groups: {}
  - run: [resume]
  - groups: *amd
  - do: [[put, {/var/lib/hosttune/ledger.json: null}], [config, "lanes: ["]]
    run: [revert]
    exit: 3
    groups: {}

at boot the early unit does not need the mount, and the rest holds without it:
  - do: [[mount, amd], [limit, {max_cache: 50%, max_bandwidth: 20 GB/s}]]
  - do: [[unmount], [new_boot], [set_policies, 0-31, scaling_max_freq, 5756452]]
    run: [apply, --only, "frequency,units,memory"]
    never: [resctrl]
  - do: [[update, forgejo-runner, 0-31]]
    exit: 3
    says: [resctrl is not mounted, sudo mount -t resctrl, /etc/fstab, container forgejo-runner]
  - run: [status]
    exit: 3
    says: [but it is not in force]
  - do: [[mount, amd]]
    groups: *amd
  - do: [[unmount]]
    run: [revert]
    never: [group]

ceilings that cost or reach more than they seem to:
  - do:
      - [mount, intel]
      - [config, "lanes: {a: {cores: 8-15, max_cache: 50%}, b: {cpus: 0-1, max_bandwidth: 50%}}"]
    says: [helps no neighbour, "slows CPUs 16-17 too"]
