# revert releases everything, or names what it could not. passes.yaml describes the steps.

what is offline is named, and released once it is back:
  - do: [[set_online, "0-14,16-30"]]
    run: [revert]
    exit: 3
    says:
      - "cpus 15,31: max_frequency is not released"
      - "forgejo-runner"
      - "are not released to CPUs 15,31"
    never: [sglang are]
  - do: [[set_online, 0-31]]
    "on": {sglang: 0-31, forgejo-runner: 0-31}
    caps: {5756452: 0-31}
  - run: [revert]

offline CPUs that never had a cap are no fault of the caps:
  - do: [[set_online, "0,2-16,18-31"]]
    run: [pause, 1h, --release, frequency]
    caps: {5756452: 0-31}

with Docker down, revert names the containers and releases the rest:
  - do: [[stop_docker]]
    run: [revert]
    exit: 3
    says: [Docker is not running, "containers that are not released", forgejo-runner]
    caps: {5756452: 0-31}
    gpus: [[600, false], [600, false]]
  - do: [[start_docker]]
    "on": {forgejo-runner: 0-31}

without the ledger, revert releases what the config names:
  - do: [[edit, "cores: 0-3", "units: [nginx.service]\n    cores: 0-3"], [update, node-exporter, 1-2]]
  - do: [[put, {/var/lib/hosttune/ledger.json: null}], [edit, "cores: 0-3", "cores: 0-7"]]
    run: [revert]
    says: [lost or damaged]
    caps: {5756452: 0-31}
    "on": {sglang: 0-31, forgejo-runner: 0-31, nginx.service: 0-31, hosttune-ci.slice: 0-31, node-exporter: 1-2}
    gpus: [[600, false], [600, false]]

with no trace of a ledger, revert releases only what is as the config has it:
  - do:
      - [put, {/var/lib/hosttune/ledger.json: null, /run/hosttune/ledger-written: null}]
      - [update, prod-db-1, 1-2]
    run: [revert]
    caps: {5756452: 0-31}
    "on": {sglang: 0-31, forgejo-runner: 0-31, hosttune-ci.slice: 0-31, prod-db-1: 1-2}
    gpus: [[600, false], [600, false]]

a pass under a pause does not hide that the ledger was lost:
  - run: [pause, 1h]
  - do: [[put, {/var/lib/hosttune/ledger.json: "{"}]]
  - run: [revert]
    caps: {5756452: 0-31}
    "on": {forgejo-runner: 0-31}

without the ledger and the config, revert says so, and works once a config is back:
  - do: [[put, {/var/lib/hosttune/ledger.json: "{"}], [edit, "version: 1", "version: ["]]
    run: [revert]
    exit: 3
    says: [may be left in force, with -c]
    "on": {hosttune-ci.slice: 0-31}
  - do: [[edit, "version: [", "version: 1"]]
    run: [revert]
    caps: {5756452: 0-31}
    "on": {forgejo-runner: 0-31}

without the ledger, a config that no longer fits the machine still says what to release:
  - do: [[put, {/var/lib/hosttune/ledger.json: "{"}], [edit, "cores: 0-3", "cores: 0-99"], [edit, 400 W, 900 W]]
    run: [revert]
    caps: {5756452: 0-31}
    "on": {forgejo-runner: 0-31, prod-db-1: 0-31}
    gpus: [[600, false], [600, false]]

without the ledger, the caps of offline CPUs are named too:
  - do: [[put, {/var/lib/hosttune/ledger.json: "{"}], [set_online, "0-14,16-30"]]
    run: [revert]
    exit: 3
    says: ["cpus 15,31: max_frequency is not released"]
  - do: [[set_online, 0-31]]
    run: [revert]
    caps: {5756452: 0-31}
    "on": {forgejo-runner: 0-31}

without the ledger, a governor goes back to what the other CPUs have:
  - do: [[edit, "cores: 0-3", "governor: performance\n    cores: 0-3"]]
  - do: [[put, {/var/lib/hosttune/ledger.json: "{"}]]
    run: [revert]
    says: ["cpus 0-3,16-19: governor performance -> powersave"]

without the ledger, a governor that every CPU was given is named:
  - do: [[config, "lanes: {all: {cores: rest, governor: performance}}"]]
  - do: [[put, {/var/lib/hosttune/ledger.json: "{"}]]
    run: [revert]
    exit: 3
    says: ["cpus 0-31: the governor is not released"]

a pause of everything covers the kinds that its writer did not know:
  - do:
      - [put, {/run/hosttune/pause.json: '{"version": 1, "pause": {"until": 4e9, "skipped": ["frequency"]}}'}]
      - [update, forgejo-runner, 0-1]
    "on": {forgejo-runner: 0-1}
  - do: [[put, {/run/hosttune/pause.json: '{"version": 1, "pause": {"command": "revert", "released": ["frequency"]}}'}]]
    gpus: [[600, false], [600, false]]

a damaged pause file stops the passes, and blanks nothing:
  - do: [[put, {/run/hosttune/pause.json: '{"version": 2, "pause": {"until": 4e9}}'}], [update, forgejo-runner, 0-1]]
    exit: 3
    says: [its version is not 1, hosttune resume]
    "on": {forgejo-runner: 0-1}
  - run: [status]
    exit: 3
    says: [16 cores, forgejo-runner, is damaged]
  - run: [resume]
  - "on": {forgejo-runner: "4-15,20-31"}

status and check name what a revert has not released:
  - do: [[set_online, "0-14,16-30"]]
    run: [revert]
    exit: 3
  - run: [check]
    exit: 3
  - run: [status]
    exit: 3

a ledger without entries is a damaged one:
  - do: [[put, {/var/lib/hosttune/ledger.json: '{"version": 1}'}]]
    run: [revert]
    says: [lost or damaged]
    caps: {5756452: 0-31}

a pass between the loss of the ledger and a revert does not take hosttune's values for the first:
  - do: [[put, {/var/lib/hosttune/ledger.json: null}]]
  - run: [revert]
    gpus: [[600, false], [600, false]]

only resume ends a revert, and it applies at once:
  - run: [revert]
  - run: [pause, 2h, --release, gpus]
    says: [a pause does not end a revert]
  - run: [pause, 1s]
  - caps: {5756452: 0-31}
    "on": {sglang: 0-31}
  - run: [resume]
    caps: {4500000: "4-15,20-31", 5756452: "0-3,16-19"}
    gpus: [[400, true], [400, true]]
  - log: []

resume with a refused file puts the last accepted config back, and after a reboot nothing:
  - do: [[edit, max_frequency, max_frequncy]]
    run: [pause, 1h, --release, frequency]
  - run: [resume]
    says: [the config is refused, a reboot would set nothing]
    caps: {4500000: "4-15,20-31", 5756452: "0-3,16-19"}
  - run: [revert]
  - do: [[new_boot]]
    run: [resume]
    exit: 3
    says: [nothing is set, max_frequncy]
    caps: {5756452: 0-31}
