# Writes that would put a tenant in the wrong place. passes.yaml describes the steps.

a slice that would take another lane's tenants along is not pinned:
  - do:
      - [edit, "cores: 0-3", "units: [nginx.service]\n    cores: 0-3"]
      - [edit, "    cores: rest\n", "    cores: rest\n    units: [system.slice]\n"]
    run: [apply, --dry-run]
    exit: 3
    says: [deferred, unit nginx.service, container prod-db-1, would be held by system.slice]
  - exit: 3
    says: ["unit system.slice: cpus 0-31 -> 4-15,20-31 (lane ci, config) deferred"]
    never: [drift, stored]
    "on": {prod-db-1: "0-3,16-19", sglang: "0-3,16-19", nginx.service: "0-3,16-19", system.slice: 0-31}
  - exit: 3
    says: ["(lane ci, config) deferred"]
  - run: [check]
    exit: 3
  - run: [status]
    exit: 3
    never: [the host matches it]
  - do: [[edit, "[system.slice]", "[]"]]
    log: []

the slice is pinned once the others have left it:
  - do:
      - [config, "lanes: {prod: {cores: 0-3, containers: [sglang]}, ci: {cores: rest, units: [system.slice]}}"]
    exit: 3
  - do: [[start, sglang, {cgroup_parent: hosttune-prod.slice}]]
    says: ["unit system.slice: cpus 0-31 -> 4-15,20-31 (lane ci, config)"]
    "on": {sglang: "0-3,16-19", docker.service: "4-15,20-31"}

the pass at boot, before Docker, knows from the ledger what will start in the slice:
  - do: [[edit, "    cores: rest\n", "    cores: rest\n    units: [system.slice]\n"], [stop_docker], [new_boot]]
    run: [apply, --only, "frequency,units"]
    exit: 3
    says: [container prod-api-1, would be held by system.slice]
    "on": {system.slice: 0-31}

a stopped container holds the slice back:
  - do:
      - [start, db, {running: false}]
      - [config, "lanes: {prod: {cores: 0-3, containers: [db]}, ci: {cores: rest, units: [system.slice]}}"]
    exit: 3
    says: [container db of lane prod would be held]

a stopped service holds back only the slice in which it will start:
  - do:
      - [add_unit, db.service, {active_state: inactive, slice: work.slice}]
      - [config, "lanes: {prod: {cores: 0-3, units: [db.service]}, ci: {cores: rest, units: [system.slice, work.slice]}}"]
    exit: 3
    says: [unit db.service of lane prod would be held by work.slice]
    stored: {system.slice: "4-15,20-31", work.slice: ""}

a slice holds back the slice above it:
  - do: [[config, "lanes: {prod: {cores: 0-3, units: [user-1000.slice]}, ci: {cores: rest, units: [user.slice]}}"]]
    exit: 3
    "on": {user-1000.slice: "0-3,16-19", user.slice: 0-31}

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

with Docker down, a slice waits until the containers of a new rule can be listed:
  - do:
      - [stop_docker]
      - [put, {/var/lib/hosttune/ledger.json: null, /run/hosttune/ledger-written: null}]
      - [edit, "    cores: rest\n", "    cores: rest\n    units: [system.slice]\n"]
    exit: 3
    says: [may hold containers of lane protected]
  - exit: 3
    "on": {system.slice: 0-31}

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
