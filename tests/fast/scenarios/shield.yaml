# Each starts from the reference workstation, applied without `exclusive`.

a named slice is pinned around another lane's tenants:
  - do:
      - [edit, "cores: 0-3", "units: [nginx.service]\n    cores: 0-3"]
      - [edit, "    cores: rest\n", "    cores: rest\n    units: [system.slice]\n"]
    run: [apply, --dry-run]
    never: [deferred, held]
  - log:
      - "container node-exporter: cpus 0-31 -> 4-15,20-31 (lane ci, config)"
      - "unit nginx.service: cpus 0-31 -> 0-3,16-19 (lane protected, config)"
    "on": {prod-db-1: &lane "0-3,16-19", sglang: *lane, nginx.service: *lane, system.slice: 0-31, docker.service: 0-31, node-exporter: &open "4-15,20-31"}
    stored: {node-exporter: ""}
  - log: []
  - run: [status]
    says: [the host matches it, system.slice]
    never: [in no lane]
  - do: [[edit, "[system.slice]", "[]"]]
    "on": {docker.service: 0-31, node-exporter: 0-31, nginx.service: *lane}
    stored: {docker.service: ""}
  - log: []

a named slice is pinned whole once the config leaves no other claim in it:
  - do:
      - [remove_unit, docker.service]
      - [add_unit, cron.service, {}]
      - [config, "lanes: {prod: {cores: 0-3, containers: [sglang]}, ci: {cores: rest, units: [system.slice]}}"]
    "on": {sglang: *lane, cron.service: *open, prod-db-1: *open}
  - do: [[start, sglang, {cgroup_parent: hosttune-prod.slice}]]
    "on": {system.slice: 0-31}
  - do: [[edit, ", containers: [sglang]", ""]]
    says: ["unit system.slice: cpus 0-31 -> 4-15,20-31 (lane ci, config)"]
    "on": {sglang: *lane, cron.service: *open, prod-db-1: *open}
    stored: {cron.service: ""}
  - log: []
  - do: [[edit, "cores: 0-3", "cores: 0-3, units: [nginx.service]"]]
    run: [apply, --only, units]
    exit: 3
    says: [only a pass with shield]
    "on": {cron.service: *open}
  - "on": {nginx.service: *lane, cron.service: *open, prod-db-1: *open}
  - log: []
  - run: [revert]
    "on": {nginx.service: 0-31, cron.service: 0-31, prod-db-1: 0-31, system.slice: 0-31}

the pass at boot leaves a mixed slice wide for the containers that will start in it:
  - do: [[edit, "    cores: rest\n", "    cores: rest\n    units: [system.slice]\n"], [stop_docker], [new_boot]]
    run: [apply, --only, "frequency,units,memory"]
    "on": {system.slice: 0-31, docker.service: 0-31}

a stopped container makes its own slice mixed:
  - do:
      - [start, db, {running: false, cgroup_parent: work.slice}]
      - [config, "lanes: {prod: {cores: 0-3, containers: [db]}, ci: {cores: rest, units: [work.slice]}}"]
    stored: {work.slice: "", db: *lane}

a stopped service makes only the slice in which it will start mixed:
  - do:
      - [remove_unit, docker.service]
      - [add_unit, db.service, {active_state: inactive, slice: work.slice}]
      - [config, "lanes: {prod: {cores: 0-3, units: [db.service]}, ci: {cores: rest, units: [system.slice, work.slice]}}"]
    stored: {system.slice: *open, work.slice: "", db.service: *lane}

a slice outranks the slice above it:
  - do:
      - [add_unit, session-1.scope, {slice: user-1000.slice}]
      - [add_unit, session-2.scope, {slice: user-1001.slice}]
      - [config, "lanes: {prod: {cores: 0-3, units: [user-1000.slice]}, ci: {cores: 4-7, units: [user.slice]}}"]
    "on": {session-1.scope: *lane, session-2.scope: "4-7,20-23", user.slice: "0-7,16-23"}
  - log: []

with Docker down and no ledger, no container is taken for a stranger:
  - do:
      - [stop_docker]
      - [put, {/var/lib/hosttune/ledger.json: null, /run/hosttune/ledger-written: null}]
      - &exclusive [edit, "cores: 0-3", "exclusive: true\n    cores: 0-3"]
    exit: 3
    never: ["container "]
    "on": {system.slice: 0-31, nginx.service: *open}
  - do: [[start_docker]]
    says: [container node-exporter]
    "on": {sglang: *lane, prod-db-1: *lane, node-exporter: *open}

strangers leave, follow the lane, and get their own values back:
  - do:
      - [add_unit, init.scope, {cgroup: /init.scope}]
      - [add_unit, cron.service, {}]
      - [add_unit, fine.service, {}]
      - [add_cgroup, /by-hand]
      - [pin_unit, nginx.service, 2-5]
      - [pin_unit, cron.service, 0-1]
      - [pin_unit, fine.service, 8-9]
      - [update, node-exporter, 3-6]
      - *exclusive
    run: [check]
    exit: 1
  - says: ["unit nginx.service: cpus 2-5 -> 4-5 (config)", "container node-exporter: cpus 3-6 -> 4-6 (config)"]
    never: [fine.service]
    "on": {init.scope: *open, user.slice: *open, /by-hand: *open, cron.service: *open, nginx.service: 4-5, node-exporter: 4-6, sglang: *lane, forgejo-runner: *open}
    stored: {node-exporter: 3-6, machine.slice: *open}
  - log: []
  - run: [status]
    says: [guarded, the host matches it]
  - do: [[edit, "cores: 0-3", "cores: 5-8"]]
    "on": {init.scope: &moved "0-4,9-20,25-31", cron.service: 0-1, nginx.service: 2-4, node-exporter: 3-4, fine.service: "9", forgejo-runner: *moved}
  - log: []
  - run: [revert]
    "on": {init.scope: 0-31, user.slice: 0-31, /by-hand: 0-31, nginx.service: 2-5, node-exporter: 3-6}
    stored: {init.scope: "", machine.slice: "", cron.service: 0-1, nginx.service: 2-5, fine.service: 8-9}
  - run: [apply]
    never: [error]

a pin that lies outside its slice's own pin does not inherit the lane:
  - do: [[pin_unit, system.slice, 4-9], [pin_unit, nginx.service, 12-13], *exclusive]
    "on": {system.slice: 0-31, nginx.service: 4-9, docker.service: 4-9, sglang: *lane}
  - log: []
  - run: [revert]
    stored: {system.slice: 4-9, nginx.service: 12-13, docker.service: ""}

a container that two lanes match never gains the exclusive one by that:
  - do: [[start, both], *exclusive, [edit, "- sglang", "- sglang\n      - b?th"], [edit, "[forgejo-runner,", "[both, forgejo-runner,"]]
    exit: 3
    says: ["container both matches lanes protected and ci, so it gets neither"]
    "on": {both: *open}
  - do: [[edit, "b?th", "'*-runner'"]]
    exit: 3
    says: ["container forgejo-runner matches lanes protected and ci, so it stays in lane ci"]
    "on": {forgejo-runner: *open}
  - do: [[edit, "cores: 0-3", "cores: 12-15"]]
    exit: 3
    "on": {forgejo-runner: "0-11,16-27"}

a unit that two globs match never gains the exclusive lane by that:
  - do: [[config, "lanes: {prod: {cores: 0-3, exclusive: true, units: ['n*.service']}, ci: {cores: rest, units: ['*x.service']}}"]]
    exit: 3
    says: ["unit nginx.service matches lanes prod and ci, so it gets neither"]
    "on": {nginx.service: *open}

revert frees a unit whose property was emptied by hand:
  - do: [*exclusive]
  - do: [[pin_unit, nginx.service, ""]]
    run: [revert]
    "on": {nginx.service: 0-31}

a service that is masked while it runs keeps its place, and a masked stranger is given back:
  - do: [[add_unit, cron.service, {}], [config, "lanes: {prod: {cores: 0-3, exclusive: true, units: ['ngi*.service']}}"]]
  - do: [[mask, nginx.service], [mask, cron.service]]
    exit: 3
    says: [nginx.service (lane prod) is masked]
    "on": {nginx.service: *lane, cron.service: *open}
  - do: [[edit, "cores: 0-3", "cores: 0-7"]]
    exit: 3
    "on": {cron.service: "8-15,24-31"}
  - run: [revert]
    "on": {cron.service: 0-31}

a container that left its lane while a CPU was offline stays off the exclusive one:
  - do: [*exclusive, [set_online, 0-30]]
  - do: [[edit, "forgejo-runner, ", ""]]
    "on": {forgejo-runner: "4-15,20-30"}
  - log: []
  - do: [[set_online, 0-29]]
  - log: []
  - do: [[set_online, 0-31]]
    "on": {forgejo-runner: *open}
  - log: []

with Docker down, a slice keeps the CPUs of the containers that may be in it:
  - do:
      - [start, db, {cgroup_parent: work.slice, cpus: *lane}]
      - [stop_docker]
      - [config, "lanes: {prod: {cores: 0-3, exclusive: true, containers: [db]}}"]
    run: [apply, --only, shield]
    exit: 3
    says: [containers that may be tenants are not confined]
    "on": {work.slice: 0-31}

a newborn is no drift, and an undone pin is:
  - do: [*exclusive]
  - do: [[add_unit, backup.service, {}], [start, visitor]]
    log:
      - "unit backup.service: cpus 0-31 -> 4-15,20-31 (new)"
      - "container visitor: cpus 0-31 -> 4-15,20-31 (new)"
  - do: [[pin_unit, backup.service, 0-5], [pin_unit, user.slice, ""]]
    says: ["unit backup.service: cpus 0-5 -> 4-5 (drift)"]
  - do: [[remove_unit, backup.service]]
    never: [backup]
  - log: []

a stranger becomes a tenant, and a stranger again:
  - do: [*exclusive]
  - do: [[edit, "      - sglang", "      - sglang\n      - node-exporter"], [edit, "exclusive: true", "exclusive: true\n    units: [nginx.service]"]]
    "on": {nginx.service: *lane, node-exporter: *lane}
  - log: []
  - do: [[edit, "\n      - node-exporter", ""], [edit, "[nginx.service]", "[]"]]
    "on": {nginx.service: *open, node-exporter: *open}
  - log: []
  - run: [revert]
    "on": {nginx.service: 0-31, node-exporter: 0-31}
    stored: {nginx.service: ""}

a lane whose tenants are all in its slice is sealed:
  - do:
      - [remove_unit, docker.service]
      - [start, sglang, {cgroup_parent: hosttune-prod.slice}]
      - [update, node-exporter, 2-5]
      - [config, "lanes: {prod: {cores: 0-3, exclusive: true}, ci: {cores: rest, containers: [forgejo-runner]}}"]
    says: ["container node-exporter is pinned to 2-5, but system.slice now keeps it on 4-5"]
    "on": {sglang: *lane, system.slice: *open, nginx.service: *open, node-exporter: 4-5}
    stored: {nginx.service: ""}
  - do: [[start, visitor], [add_unit, backup.service, {}]]
    log: []
    "on": {visitor: *open, backup.service: *open}
  - run: [status]
    says: [sealed]
  - do: [[edit, "cores: 0-3", "cores: 12-15"]]
    "on": {sglang: "12-15,28-31", forgejo-runner: "0-11,16-27", visitor: "0-11,16-27"}
  - do: [[edit, "exclusive: true", "exclusive: true, units: [nginx.service]"]]
    "on": {nginx.service: "12-15,28-31", visitor: "0-11,16-27", backup.service: "0-11,16-27"}
  - log: []
  - do: [[edit, ", units: [nginx.service]", ""]]
    "on": {nginx.service: "0-11,16-27", system.slice: "0-11,16-27"}
    stored: {backup.service: "", nginx.service: ""}
  - log: []

releasing the containers frees only them and the slices above them:
  - do: [*exclusive, [remove_unit, docker.service], [start, prod-db-1, {cgroup_parent: work.slice, labels: {com.docker.compose.project: prod}}], [add_unit, worker.service, {slice: work.slice}]]
    "on": {prod-db-1: *lane}
  - run: [pause, 1h, --release, containers]
    "on": &containers_free {prod-db-1: 0-31, forgejo-runner: 0-31, nginx.service: *open, worker.service: *open, node-exporter: *open, user.slice: *open}
  - never: [" -> "]
  - do: [[start, sglang], [start, visitor]]
    "on": {sglang: 0-31, visitor: *open}
  - do: [[stop_docker]]
    run: [apply, --only, shield]
    exit: 3
    never: ["0-31 -> "]
  - do: [[start_docker]]
    "on": *containers_free
  - run: [resume]
  - "on": {prod-db-1: *lane, forgejo-runner: *open, sglang: *lane}

releasing the units frees the named ones and the lanes' slices, and no stranger:
  - do:
      - [add_unit, session-1.scope, {slice: user-1000.slice}]
      - [add_unit, session-2.scope, {slice: user-1001.slice}]
      - [start, job, {cgroup_parent: hosttune-ci.slice}]
      - [config, "lanes: {prod: {cores: 0-3, exclusive: true, units: [nginx.service], containers: [sglang]}, ci: {cores: rest, units: [user-1000.slice]}}"]
  - run: [pause, 1h, --release, units]
  - "on": {nginx.service: 0-31, job: 0-31, session-1.scope: 0-31, session-2.scope: *open, sglang: *lane, node-exporter: *open}
  - never: [" -> "]
  - run: [resume]
  - "on": {nginx.service: *lane, job: *open, session-1.scope: *open, user.slice: *open}

releasing the vms changes nothing where none runs, and frees only those of a lane:
  - do: [*exclusive, [edit, "exclusive: true", "exclusive: true\n    vms: [db]"]]
  - run: [pause, 1h, --release, vms]
    never: [" -> "]
  - do: [[start_vm, db, 500], [start_vm, other, 501]]
    "on":
      /machine.slice/machine-qemu\x2d500\x2dvm.scope: 0-31
      /machine.slice/machine-qemu\x2d501\x2dvm.scope: *open
      nginx.service: *open
      sglang: *lane
  - never: [" -> "]

releasing the containers frees them from a named slice too:
  - do: [[edit, "    cores: rest\n", "    cores: rest\n    units: [system.slice]\n"]]
  - run: [pause, 1h, --release, containers]
  - "on": {prod-db-1: 0-31, nginx.service: *open}

the shield alone can be released:
  - do: [*exclusive]
  - run: [pause, 1h, --release, shield]
    "on": {prod-db-1: *lane, nginx.service: 0-31, user.slice: 0-31}

revert without a ledger frees whatever has just the open CPUs:
  - do: [*exclusive]
  - do: [[put, {/var/lib/hosttune/ledger.json: null}]]
    run: [revert]
    "on": {nginx.service: 0-31, user.slice: 0-31, node-exporter: 0-31}

a config that leaves no CPU for a login is refused:
  - do: [[config, "lanes: {a: {cores: 0-3, exclusive: true}, b: {cores: rest, exclusive: true}}"]]
    exit: 2
    says: [lanes.b.exclusive, leave no CPU for logins]
    "on": {user.slice: 0-31}

when the open CPUs go offline, the shield gives way:
  - do: [[config, "lanes: {a: {cores: 0-14, exclusive: true}}"]]
    "on": {user.slice: "15,31"}
  - do: [[set_online, "0-14,16-30"]]
    exit: 3
    says: [are offline]
    "on": {user.slice: "0-14,16-30"}
  - do: [[set_online, 0-31]]
    "on": {user.slice: "15,31", nginx.service: "15,31"}

a CPU that goes offline and returns costs no write:
  - do: [*exclusive]
  - do: [[set_online, 0-30]]
    never: [user.slice, nginx.service]
  - do: [[set_online, 0-31]]
    never: [drift]
    "on": {user.slice: *open, nginx.service: *open, node-exporter: *open}

globs take services, instances and scopes, and a whole name outranks them:
  - do:
      - [add_unit, runner.a.service, {}]
      - [add_unit, runner.b.service, {}]
      - [add_unit, job@1.service, {slice: system-job.slice}]
      - [add_unit, run-r1.scope, {}]
      - [add_unit, runner.c.service, {slice: hosttune-prod.slice}]
      - - config
        - >-
          lanes: {prod: {cores: 0-3, exclusive: true, units: [runner.b.service, gone.scope, "job@*.service"]},
          ci: {cores: 4-7, units: ["runner.*.service", "*.scope"]}}
    "on": {runner.a.service: &ci "4-7,20-23", run-r1.scope: *ci, runner.b.service: *lane, runner.c.service: *lane, job@1.service: *lane, node-exporter: *open}
    stored: {runner.c.service: ""}
  - do: [[add_unit, runner.d.service, {}], [remove_unit, run-r1.scope]]
    says: ["unit runner.d.service: cpus 0-31 -> 4-7,20-23 (lane ci, new)"]
  - do: [[edit, gone.scope, '"*.a.service"']]
    exit: 3
    says: [unit runner.a.service matches lanes prod and ci]
    "on": {runner.a.service: *ci}

a lane is renamed while jobs run and start under its old slice:
  - do: [[start, job-1, {cgroup_parent: hosttune-ci.slice}]]
  - do: [[edit, "  ci:\n", "  builds:\n    former_names: [ci]\n"]]
    never: [released, deferred]
    "on": {job-1: *open}
  - do: [[start, job-2, {cgroup_parent: hosttune-ci.slice}], [edit, "cores: 0-3", "cores: 0-7"]]
    "on": {job-1: "8-15,24-31", job-2: "8-15,24-31"}
    stored: {job-2: "", hosttune-builds.slice: "8-15,24-31"}
  - run: [get, ci, slice]
    says: [hosttune-builds.slice]
  - do: [[edit, "[ci]", "[protected]"]]
    exit: 2
    says: [hosttune-protected.slice already belongs to lane protected]
