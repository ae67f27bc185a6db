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
    caps: &as_before {4500000: "4-15,20-31", 5756452: "0-3,16-19"}
    "on": {sglang: "0-3,16-19"}
  - run: [revert]
    caps: {5756452: 0-31}
    "on": {build: 0-31}

with Docker down, a lane that is renamed and moved keeps the caps under its jobs:
  - do: [[stop_docker], [edit, "  ci:", "  builds:"], [edit, "cores: 0-3", "cores: 12-15"]]
    exit: 3
    says: [container buildx_buildkit_ci0 of lane builds was not moved off them]
    caps: *as_before
  - exit: 3
    caps: *as_before
  - do: [[start_docker]]
    caps: {4500000: "0-11,16-27", 5756452: "12-15,28-31"}

the same holds for a job that no name rule matches, and where the names change places:
  - do:
      - [config, "lanes: {a: {cores: 0-3}, b: {cores: rest, max_frequency: 4 GHz, other_containers: true}}"]
  - do:
      - [stop_docker]
      - [config, "lanes: {b: {cores: 12-13}, c: {cores: 14-15}, a: {cores: rest, max_frequency: 4 GHz, other_containers: true}}"]
    exit: 3
    says: ["cpus 4-15,20-31: max_frequency 4 GHz -> uncapped (lane b, config) deferred"]
    caps: {4000000: 0-31}

without the ledger, a renamed lane's slice still keeps its caps, and its neighbours are named:
  - do: [[start, build, {cgroup_parent: hosttune-ci.slice}]]
  - do:
      - [put, {/var/lib/hosttune/ledger.json: null}]
      - [edit, "  ci:", "  builds:"]
      - [edit, "cores: 0-3", "cores: 12-15"]
    exit: 3
    says: [on the CPUs of lane protected and builds]
    caps: {4500000: 0-31}

a lane that is renamed twice while an edit waits keeps its CPUs:
  - do: [[stop_docker], [edit, "  ci:", "  builds:"], [edit, "cores: 0-3", "cores: 12-15"]]
    exit: 3
  - do: [[edit, "  builds:", "  third:"]]
    exit: 3
    caps: {5756452: "0-3,16-19", 4500000: "4-15,20-31"}
    "on": {hosttune-protected.slice: "0-3,16-19"}

a misspelled slice is pointed out once:
  - do: [[edit, "    cores: rest\n", "    cores: rest\n    units: [sytem.slice]\n"]]
    says: ["nothing runs in sytem.slice; did you mean system.slice?"]
  - log: []

with Docker down, production's CPUs get no cap, no slice and no stranger of another lane's:
  - do: [&exclusive [edit, "    cores: 0-3", "    exclusive: true\n    units: [nginx.service]\n    cores: 0-3"]]
  - do: [[stop_docker], [edit, "cores: 0-3", "cores: 12-15"]]
    run: [apply, --dry-run]
    exit: 3
    says: &waits ["the edit waits, with", "lane protected on CPUs 0-3,16-19", container sglang]
  - exit: 3
    says: *waits
    caps: *as_before
    "on": {nginx.service: &prod "0-3,16-19", hosttune-ci.slice: &open "4-15,20-31", user.slice: *open}
  - do: [[add_unit, cron.service, {}], [edit, 4.5 GHz, 4 GHz]]
    exit: 3
    caps: {4000000: *open, 5756452: *prod}
    "on": {cron.service: *open}
  - do: [[start_docker]]
    caps: {4000000: &moved "0-11,16-27", 5756452: "12-15,28-31"}
    "on": {sglang: "12-15,28-31", nginx.service: "12-15,28-31", cron.service: *moved, user.slice: *moved}
    never: [drift, hardware]
  - log: []

a lane that has no part in a stuck move is moved all the same:
  - do: [[config, "lanes: {a: {cores: 0-1, containers: [sglang]}, b: {cores: 2-3}, c: {cores: 4-5, units: [nginx.service]}}"]]
  - do: [[stop_docker], [edit, "cores: 0-1", "cores: 8-9"], [edit, "cores: 2-3", "cores: 0-3"], [edit, "cores: 4-5", "cores: 6-7"]]
    exit: 3
    "on": {hosttune-b.slice: "2-3,18-19", nginx.service: "6-7,22-23"}

a typo in a rule keeps production in its lane, and removing the rule releases it:
  - do: [*exclusive]
  - do: [[edit, "project=prod", "project=prd"]]
    run: [check]
    exit: 3
  - exit: 3
    says: &typo ["project=prd' of lane protected matches nothing", "did you mean 'label: com.docker.compose.project=prod'?"]
    "on": {prod-api-1: *prod, prod-db-1: *prod}
  - do: [[new_boot], [start, prod-db-1, {labels: {com.docker.compose.project: prod}}]]
    exit: 3
    says: *typo
    "on": {prod-api-1: *prod, prod-db-1: *prod}
  - do: [[edit, "      - label: com.docker.compose.project=prd\n", ""]]
    "on": {prod-api-1: *open, sglang: *prod}

a lane that is renamed with a typo keeps its tenants:
  - do: [*exclusive]
  - do: [[edit, "  protected:", "  prod:"], [edit, "project=prod", "project=prd"]]
    exit: 3
    "on": {prod-api-1: *prod}
  - exit: 3
    "on": {prod-api-1: *prod}

a new rule that matches nothing gives its lane to no tenant of a lane that is gone:
  - do: [*exclusive]
  - do: [[config, "lanes: {protected: {cores: 0-3, exclusive: true, containers: [sglang, soon]}}"]]
    exit: 3
    "on": {forgejo-runner: *open}

a typo does not hand production to the lane that takes all others:
  - do: [[edit, "    cores: rest\n", "    cores: rest\n    other_containers: true\n"]]
  - do: [[edit, "- sglang", "- sglagn"]]
    exit: 3
    says: ["did you mean 'sglang'?"]
    "on": {sglang: *prod}
  - do: [[edit, sglagn, sglang]]
    log: []

a rule that has always been idle holds nobody, and neither does a new one that costs nobody a lane:
  - do: [[edit, "- sglang", "- sglang\n      - not-deployed-yet"]]
    log: []
  - do: [[edit, "      - sglang\n", ""]]
    "on": {sglang: 0-31}

a typo in a unit's name, glob or slice keeps it in its lane:
  - do: [*exclusive]
  - do: [[edit, nginx.service, ngnix.service]]
    exit: 3
    says: ["did you mean 'nginx.service'?"]
    "on": {nginx.service: *prod}
  - do: [[edit, ngnix.service, "'ngnix*.service'"]]
    exit: 3
    "on": {nginx.service: *prod}
  - do: [[edit, "'ngnix*.service'", system.slice]]
    "on": {nginx.service: *prod}
  - do: [[edit, system.slice, sytem.slice]]
    exit: 3
    says: ["did you mean 'system.slice'?"]
    "on": {nginx.service: *prod}

a typo in a VM's name keeps it in its lane:
  - do: [[start_vm, db, 700], [edit, "    cores: 0-3", "    exclusive: true\n    vms: [db]\n    cores: 0-3"]]
  - do: [[edit, "[db]", "[dbb]"]]
    exit: 3
    says: ["did you mean 'db'?"]
    "on": {'/machine.slice/machine-qemu\x2d700\x2dvm.scope': *prod}

a job's narrower pin inside its lane's slice is left alone, until the lane leaves it:
  - do: [[start, build, {cgroup_parent: hosttune-ci.slice, cpus: "5"}]]
    log: []
    "on": {build: "5"}
  - run: [check]
  - do: [[edit, "cores: 0-3", "cores: 12-15"]]
    "on": {build: "5"}
  - do: [[edit, "cores: 12-15", "cores: 4-7"]]
    "on": {build: "0-3,8-19,24-31"}
