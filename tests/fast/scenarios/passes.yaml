# Each scenario starts on the reference workstation, with the reference config applied.
# A step does its `do` calls on the Box, runs a command (apply, unless `run` names one), and
# expects an exit code (0), exactly these `log` lines or parts of lines (`says`, `never`), and the
# state that `caps` (kHz: policies), `on` (tenant: CPUs), `stored` and `gpus` give.

a cap that someone lifts is drift:
  - do: [[set_policies, 4-5, scaling_max_freq, 5756452]]
    run: [check]
    exit: 1
  - log: ["cpus 4-5: max_frequency uncapped -> 4.5 GHz (lane ci, drift)"]

a cap outside the capped lanes is lifted:
  - do: [[set_policies, "0,16", scaling_max_freq, 3000000]]
    log: ["cpus 0,16: max_frequency 3 GHz -> uncapped (lane protected, drift)"]

with no cap in the config, caps of others are left alone:
  - do: [[edit, "    max_frequency: 4.5 GHz\n", ""]]
    log: ["cpus 4-15,20-31: max_frequency 4.5 GHz -> uncapped (lane ci, config)"]
  - do: [[set_policies, "0", scaling_max_freq, 3000000]]
    log: []

a new job is pinned, and is no reason for check to fail while it is young:
  - do: [[start, FORGEJO-ACTIONS-TASK-1, {age: 5}]]
    run: [check]
    says: [the next pass pins it]
  - do: [[start, FORGEJO-ACTIONS-TASK-2, {created: 1.0}]]
    run: [check]
    exit: 1
  - log:
      - "container FORGEJO-ACTIONS-TASK-1: cpus 0-31 -> 4-15,20-31 (lane ci, new)"
      - "container FORGEJO-ACTIONS-TASK-2: cpus 0-31 -> 4-15,20-31 (lane ci, new)"

a container from the future, as after the clock is set back, is not young:
  - do: [[start, FORGEJO-ACTIONS-TASK-1, {age: -3600}]]
    run: [check]
    exit: 1

a stopped container is kept right:
  - do: [[start, buildx_buildkit_old, {running: false, cpus: 0-1}]]
    stored: {buildx_buildkit_old: "4-15,20-31"}

a container that two lanes match gets neither:
  - do: [[start, buildx_buildkit_x, {labels: {com.docker.compose.project: prod}}]]
    exit: 3
    says: [matches lanes protected and ci]
    "on": {buildx_buildkit_x: 0-31}

other_containers takes only what no rule matches:
  - do: [[edit, "    cores: rest\n", "    cores: rest\n    other_containers: true\n"]]
    log: ["container node-exporter: cpus 0-31 -> 4-15,20-31 (lane ci, config)"]

an image rule matches with or without the tag, and a label rule by its key alone:
  - do:
      - [edit, "- sglang", "- sglang\n      - image: prom/node-exporter\n      - image: 'redis:7*'\n      - label: keep"]
      - [start, cache, {image: "docker.io/library/redis:7.4"}]
      - [start, older, {image: "redis:6"}]
      - [start, kept, {labels: {keep: ""}}]
    "on": {node-exporter: "0-3,16-19", cache: "0-3,16-19", kept: "0-3,16-19", older: 0-31}

whatever the file stops naming is released:
  - do: [[config, "lanes: {ci: {cores: rest, units: [nginx.service]}}"]]
    caps: {5756452: 0-31}
    "on": {sglang: 0-31, prod-db-1: 0-31, forgejo-runner: 0-31, hosttune-protected.slice: 0-31}
    gpus: [[600, false], [600, false]]
  - do: [[update, forgejo-runner, 1-2]]
    log: []

a pin that came with a recreated container is not ours to release:
  - do: [[start, forgejo-runner, {cpus: 1-2}], [edit, "forgejo-runner, ", ""]]
    log: []
    "on": {forgejo-runner: 1-2}

a released unit runs everywhere and stores nothing:
  - do: [[edit, "    cores: rest\n", "    cores: rest\n    units: [nginx.service]\n"]]
    "on": {nginx.service: "4-15,20-31"}
  - do: [[edit, "[nginx.service]", "[]"]]
    "on": {nginx.service: 0-31}
    stored: {nginx.service: ""}

a unit that does not exist fails alone:
  - do: [[edit, "cores: 0-3", "units: [typo.service, nginx.service]\n    cores: 0-3"]]
    exit: 3
    says: [unit typo.service (lane protected) does not exist]
    "on": {nginx.service: "0-3,16-19"}

a parent slice that someone pins against a lane is a failure, until it is widened:
  - do: [[pin_unit, system.slice, "4-15,20-31"]]
    exit: 3
    says: ["container prod-db-1", "by system.slice, which allows only 4-15,20-31"]
  - run: [check]
    exit: 3
  - do: [[pin_unit, system.slice, 0-31]]
    "on": {prod-db-1: "0-3,16-19"}

only frequency keeps the caps under tenants that have not moved:
  - do: [[edit, "cores: 0-3", "cores: 12-15"]]
    run: [apply, --dry-run, --only, frequency]
    exit: 3
    says: [deferred]
  - run: [apply, --only, frequency]
    exit: 3
    says: ["cpus 12-15,28-31: max_frequency 4.5 GHz -> uncapped (lane protected, config) deferred"]
    caps: {4500000: "4-15,20-31", 5756452: "0-3,16-19"}
  - caps: {4500000: "0-11,16-27", 5756452: "12-15,28-31"}

only containers keeps capped tenants off cores that are not capped yet:
  - do: [[edit, "cores: 0-3", "cores: 12-15"]]
    run: [apply, --only, containers]
    exit: 3
    says: [the CPUs of lane ci are not capped yet]
    "on": {forgejo-runner: "4-15,20-31"}

a legacy GPU container keeps its stored value, and the advice comes once:
  - do: [[start, sglang, {legacy_gpu: true, cpus: 8-9}]]
    says: ["cgroup_parent: hosttune-protected.slice"]
    "on": {sglang: "0-3,16-19"}
    stored: {sglang: 8-9}
  - log: []
  - run: [check]
    says: ["note: container sglang has a legacy-hook GPU"]

a slice outranks the rules, and its container follows the lane without a pin:
  - do: [[start, prod-api-1, {cgroup_parent: hosttune-ci.slice, labels: {com.docker.compose.project: prod}}]]
    log: []
  - do: [[edit, "cores: 0-3", "cores: 0-7"]]
    "on": {prod-api-1: "8-15,24-31"}
    stored: {prod-api-1: ""}

a pin in a lane's slice that reaches outside the lane is replaced, though no rule names the container:
  - do: [[start, loner, {cgroup_parent: hosttune-ci.slice, cpus: 3-5}]]
    "on": {loner: "4-15,20-31"}

a populated slice that belongs to no lane is a failure:
  - do: [[start, lost, {cgroup_parent: hosttune-cl.slice}]]
    exit: 3
    says: [hosttune-cl.slice holds processes but belongs to no lane]

an offline core shrinks its lane and moves nothing else:
  - do: [[set_online, "0,2-16,18-31"]]
    says: ["(lane protected, hardware)"]
    "on": {prod-db-1: "0,2-3,16,18-19", forgejo-runner: "4-15,20-31"}
    stored: {prod-db-1: "0,2-3,16,18-19"}
  - do: [[set_online, 0-31]]
    "on": {prod-db-1: "0-3,16-19"}

a lane that is wholly offline leaves its tenants alone:
  - do: [[set_online, "4-15,20-31"]]
    exit: 3
    says: [every CPU of the lane]
    stored: {prod-db-1: "0-3,16-19"}
  - run: [get, protected]
    exit: 3

a container released while CPUs were away gets them when they return:
  - do: [[set_online, "0-14,16-30"], [edit, "forgejo-runner, ", ""]]
    stored: {forgejo-runner: "0-14,16-30"}
  - log: []
  - do: [[set_online, 0-31]]
    says: ["container forgejo-runner: cpus 0-14,16-30 -> 0-31 (released from lane ci, hardware)"]

what a reboot undoes is no drift:
  - do: [[new_boot], [set_policies, 0-31, scaling_max_freq, 5756452]]
    log: ["cpus 4-15,20-31: max_frequency uncapped -> 4.5 GHz (lane ci, config)"]

a legacy GPU container that a reboot has unpinned is no drift:
  - do: [[new_boot], [start, sglang, {legacy_gpu: true}]]
    log: ["container sglang: cpus 0-31 -> 0-3,16-19 (lane protected, new)"]

a damaged ledger gives a warning, and what is right is adopted:
  - do: [[put, {/var/lib/hosttune/ledger.json: '{"version": 1, "entries": [1]}'}]]
    says: [lost or damaged]
  - log: []
  - run: [revert]
    caps: {5756452: 0-31}
    "on": {forgejo-runner: 0-31}

a lost ledger gives a warning:
  - do: [[put, {/var/lib/hosttune/ledger.json: null}]]
    says: [lost or damaged]

an absent GPU costs only its own setting:
  - do: [[edit, "  all:", "  7: {power_limit: min}\n  all:"], [edit, 4.5 GHz, 4 GHz]]
    exit: 3
    says: ["gpus.7: this GPU is not there"]
    caps: {4000000: "4-15,20-31", 5756452: "0-3,16-19"}
  - run: [check, --config-only]
    exit: 2

on cgroup v1, caps work and tenants get a message:
  - do: [[put, {/sys/fs/cgroup/cgroup.controllers: ""}], [edit, 4.5 GHz, 4 GHz]]
    exit: 3
    says: [pinning needs cgroup v2]
    caps: {4000000: "4-15,20-31", 5756452: "0-3,16-19"}

a pause leaves the host alone, whatever the config has become:
  - run: [pause, 10m]
  - do: [[update, forgejo-runner, 0-1]]
    says: [paused until]
    "on": {forgejo-runner: 0-1}
  - run: [check]
    exit: 1
    says: [paused until]
  - do: [[edit, "version: 1", "version: ["]]
  - run: [resume]
  - do: [[edit, "version: [", "version: 1"]]
    "on": {forgejo-runner: "4-15,20-31"}

a pause that releases one kind goes on holding the others:
  - run: [pause, 1h, --release, frequency]
    caps: {5756452: 0-31}
  - do: [[update, forgejo-runner, 0-1]]
    caps: {5756452: 0-31}
    "on": {forgejo-runner: "4-15,20-31"}
  - run: [resume]
    log: [resumed, "cpus 4-15,20-31: max_frequency uncapped -> 4.5 GHz (lane ci, config)"]

revert needs no config, and lasts until resume:
  - do: [[edit, "version: 1", "version: ["]]
    run: [revert]
    caps: {5756452: 0-31}
    "on": {sglang: 0-31, forgejo-runner: 0-31, hosttune-ci.slice: 0-31}
    gpus: [[600, false], [600, false]]
  - do: [[edit, "version: [", "version: 1"]]
    caps: {5756452: 0-31}
  - run: [check]
    exit: 1
    says: [reverted, "container sglang: cpus 0-31 -> 0-3,16-19"]
  - run: [resume]
  - gpus: [[400, true], [400, true]]

a governor and a preference are set, healed and put back:
  - do: [[edit, "    cores: rest\n", "    cores: rest\n    energy_preference: power\n"], [edit, "cores: 0-3", "governor: performance\n    cores: 0-3"]]
    log:
      - "cpus 0-3,16-19: governor powersave -> performance (lane protected, config)"
      - "cpus 4-15,20-31: energy_preference balance_performance -> power (lane ci, config)"
  - do: [[set_policies, "5", energy_performance_preference, performance]]
    log: ["cpus 5: energy_preference performance -> power (lane ci, drift)"]
  - do: [[edit, "    energy_preference: power\n", ""], [edit, "governor: performance\n    ", ""]]
    log:
      - "cpus 0-3,16-19: governor performance -> powersave (lane protected, config)"
      - "cpus 0-3,16-19: energy_preference performance -> balance_performance (lane protected, config)"
      - "cpus 4-15,20-31: energy_preference power -> balance_performance (lane ci, config)"

kinds add up over several options:
  - run: [pause, 1h, --release, frequency, --release, gpus]
    caps: {5756452: 0-31}
    gpus: [[600, false], [600, false]]
  - run: [check, --only, frequency, --only, gpus]
    exit: 1
    says: [max_frequency uncapped, power_limit 600 W]
