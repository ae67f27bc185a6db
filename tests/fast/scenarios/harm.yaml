# Writes that would put a tenant in the wrong place. passes.yaml describes the steps.

the slice of a renamed lane stays where it is until it empties:
  - do: [[start, build, {cgroup_parent: hosttune-ci.slice}]]
  - do: [[edit, "  ci:", "  builds:"]]
    run: [apply, --dry-run]
    exit: 3
  - exit: 3
    says: [hosttune-ci.slice holds processes but belongs to no lane, until it empties]
    "on": {build: "4-15,20-31"}
  - do: [[edit, 4.5 GHz, 5 GHz]]
    exit: 3
    caps: {5000000: "4-15,20-31", 5756452: "0-3,16-19"}
  - do: [[remove, build]]
    says: ["unit hosttune-ci.slice", "(released from lane ci, config)"]
    stored: {hosttune-ci.slice: ""}

the caps stay under the slice of a lane that was renamed and moved, and revert frees both:
  - do: [[start, build, {cgroup_parent: hosttune-ci.slice}]]
  - do: [[edit, "  ci:", "  builds:"], [edit, "cores: 0-3", "cores: 12-15"]]
    exit: 3
    says: [unit hosttune-ci.slice of lane ci was not moved off them]
    caps: {4500000: 0-31}
  - run: [revert]
    caps: {5756452: 0-31}
    "on": {build: 0-31}

with Docker down, a lane that is renamed and moved keeps the caps under its jobs:
  - do: [[stop_docker], [edit, "  ci:", "  builds:"], [edit, "cores: 0-3", "cores: 12-15"]]
    exit: 3
    says: [container buildx_buildkit_ci0 of lane builds was not moved off them]
    caps: {4500000: 0-31}
  - exit: 3
    caps: {4500000: 0-31}
  - do: [[start_docker]]
    caps: {4500000: "0-11,16-27", 5756452: "12-15,28-31"}

the same holds for a job that no name rule matches, and where the names change places:
  - do:
      - [config, "lanes: {a: {cores: 0-3}, b: {cores: rest, max_frequency: 4 GHz, other_containers: true}}"]
  - do:
      - [stop_docker]
      - [config, "lanes: {b: {cores: 12-13}, c: {cores: 14-15}, a: {cores: rest, max_frequency: 4 GHz, other_containers: true}}"]
    exit: 3
    says: ["cpus 14-15,30-31: max_frequency 4 GHz -> uncapped (lane c, config) deferred"]

without the ledger, a renamed lane's slice still keeps its caps, and its neighbours are named:
  - do: [[start, build, {cgroup_parent: hosttune-ci.slice}]]
  - do:
      - [put, {/var/lib/hosttune/ledger.json: null}]
      - [edit, "  ci:", "  builds:"]
      - [edit, "cores: 0-3", "cores: 12-15"]
    exit: 3
    says: [on the CPUs of lane protected and builds]
    caps: {4500000: 0-31}

a misspelled slice is pointed out once:
  - do: [[edit, "    cores: rest\n", "    cores: rest\n    units: [sytem.slice]\n"]]
    says: ["nothing runs in sytem.slice; did you mean system.slice?"]
  - log: []
