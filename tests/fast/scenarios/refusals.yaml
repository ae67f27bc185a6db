# Each config is refused on the reference workstation. `lanes` and `gpus` stand for a file of
# `version: 1` and that one line. `says` is the start of a line, from its position on, then
# anything else that the line holds.
empty file: {file: "", says: ["1:1: the file is empty"]}
only comments: {file: "# later\n---\n", says: ["1:1: the file is empty"]}
not a mapping: {file: "- ci\n", says: ["1:1: this must be a mapping"]}
unparsable: {file: "version: 1\nlanes: {ci: [\n", says: ["3:1: not valid YAML"]}
tab: {file: "version: 1\nlanes:\n\tci: {}\n", says: ["3:1: not valid YAML", "tab"]}
two documents: {file: "version: 1\n---\nversion: 1\n", says: ["2:1: the file holds several"]}
no version: {file: "lanes: {ci: {cores: rest}}\n", says: ["1:1: version is missing"]}
later version: {file: "version: 2\nlanes: {ci: {cores: rest}}\n", says: ["1:10: version: this hosttune reads"]}
nothing to do: {file: "version: 1\n", says: ["1:1: the file has neither lanes nor gpus"]}
no lanes in lanes: {lanes: "{}", says: ["1:1: the file has neither"]}
key with no value: {file: "version: 1\nlanes:\n  ci:\n    cores: rest\n    containers:\n", says: ["5:5: lanes.ci.containers: there is no value"]}
lane with no value: {file: "version: 1\nlanes:\n  ci:\n", says: ["3:3: lanes.ci: there is no value"]}
duplicate key: {lanes: "{ci: {cores: rest, cores: 0-1}}", says: ["2:27: lanes.ci.cores: duplicate key"]}
unknown key: {lanes: "{ci: {cores: rest, max_freq: 4 GHz}}", says: ["2:27: lanes.ci.max_freq: unknown key", "did you mean max_frequency?"]}
unknown filter: {lanes: "{ci: {cores: {nuna: 0}}}", says: ["2:22: lanes.ci.cores.nuna: unknown key", "numa?"]}
tag: {lanes: "{ci: {cores: !!python/name:os.getcwd 0-1}}", says: ["2:21: lanes.ci.cores:", "YAML tag"]}
bare star: {lanes: "{ci: {cores: rest, containers: [*-job]}}", says: ["2:40:", "quotes"]}
recursive alias: {lanes: "&a {ci: *a}", says: ["2:16: lanes.ci:", "no anchor"]}
no unit: {lanes: "{ci: {cores: rest, max_frequency: 4500000}}", says: ["2:42: lanes.ci.max_frequency:", "has no unit"]}
hertz: {lanes: "{ci: {cores: rest, max_frequency: 4500000000 Hz}}", says: ["2:42:", "unknown unit"]}
decimal comma: {lanes: "{ci: {cores: rest, max_frequency: '4,5 GHz'}}", says: ["2:42:", "decimal point"]}
cap that would wrap: {lanes: "{ci: {cores: rest, max_frequency: 4500 GHz}}", says: ["2:42:", "no processor runs at"]}
cap too low: {lanes: "{ci: {cores: rest, max_frequency: 4.5 MHz}}", says: ["2:42:", "write 600 MHz or more"]}
cap too high: {lanes: "{ci: {cores: rest, max_frequency: 6 GHz}}", says: ["2:42:", "above the peak"]}
reversed range: {lanes: "{ci: {cores: 15-4}}", says: ["2:21:", "write 4-15"]}
open range: {lanes: "{ci: {cpus: 4-}}", says: ["2:20:", "is open"]}
en dash: {lanes: "{ci: {cores: 4–15}}", says: ["2:21:", "plain hyphen"]}
huge range: {lanes: "{ci: {cpus: 0-99999999999999}}", says: ["2:20:", "too high"]}
lone number: {lanes: "{ci: {cores: 4}}", says: ["2:21:", "[4]", "{count: 4}"]}
lone cpu: {lanes: "{ci: {cpus: '4'}}", says: ["2:20:", "[4]"]}
empty list: {lanes: "{ci: {cores: []}}", says: ["2:21:", "empty"]}
empty text: {lanes: "{ci: {cores: ''}}", says: ["2:21:", "empty"]}
empty selector: {lanes: "{ci: {cores: {}}}", says: ["2:21:", "selector is empty"]}
no cores: {lanes: "{ci: {containers: []}}", says: ["2:9: lanes.ci:", "neither cores nor cpus"]}
cores and cpus: {lanes: "{ci: {cores: 0-1, cpus: 0-1}}", says: ["2:26:", "both cores and cpus"]}
rest of cpus: {lanes: "{ci: {cpus: rest}}", says: ["2:20:", "`cores: rest`"]}
rest in a list: {lanes: "{ci: {cores: [0-1, rest]}}", says: ["2:27:", "rest stands alone"]}
two rests: {lanes: "{a: {cores: rest}, b: {cores: rest}}", says: ["2:38:", "belongs to lane a"]}
nothing left: {lanes: "{a: {cores: 0-15}, b: {cores: rest}}", says: ["2:38:", "lane is empty"]}
overlap: {lanes: "{a: {cores: 0-4}, b: {cores: 4-7}}", says: ["2:37:", "overlaps lane a on cores 4"]}
overlap through a sibling: {lanes: "{a: {cores: 0-3}, b: {cpus: 19-20}}", says: ["2:36:", "on CPUs 19"]}
no such core: {lanes: "{ci: {cores: 4-31}}", says: ["2:21:", "no core 16-31", "`cpus`"]}
no such cpu: {lanes: "{ci: {cpus: 4-32}}", says: ["2:20:", "no CPU 32"]}
siblings under two caps: {lanes: "{ci: {cpus: 4-15, max_frequency: 4 GHz}}", says: ["2:41:", "4,20 are threads of one core"]}
lane name: {lanes: "{CI: {cores: rest}}", says: ["2:9:", "not a lane name"]}
one slice for two lanes: {lanes: "{a-b: {cores: 0-1}, a_b: {cores: rest}}", says: ["2:28:", "hosttune-a_b.slice"]}
rule in two lanes: {lanes: "{a: {cores: 0-1, containers: [x]}, b: {cores: rest, containers: [x]}}", says: ["2:73:", "belongs to lane a"]}
unit in two lanes: {lanes: "{a: {cores: 0-1, units: [x.service]}, b: {cores: rest, units: [x.service]}}", says: ["2:71:", "belongs to lane a"]}
others twice: {lanes: "{a: {cores: 0-1, other_containers: true}, b: {cores: rest, other_containers: yes}}", says: ["2:85:", "belongs to lane a"]}
rule without a list: {lanes: "{ci: {cores: rest, containers: web}}", says: ["2:39:", "[web]"]}
quoted label rule: {lanes: "{ci: {cores: rest, containers: ['label: a=b']}}", says: ["2:40:", "no container can be named"]}
label and image: {lanes: "{ci: {cores: rest, containers: [{label: a, image: b}]}}", says: ["2:40:", "either"]}
unit without a suffix: {lanes: "{ci: {cores: rest, units: [nginx]}}", says: ["2:35:", "nginx.service"]}
two units in one item: {lanes: "{ci: {cores: rest, units: ['a.service b.service']}}", says: ["2:35:", "one name or glob"]}
scope of a container: {lanes: "{ci: {cores: rest, units: [docker-1f.scope]}}", says: ["2:35:", "under `containers`"]}
one VM in two lanes: {lanes: "{a: {cores: 0-3, vms: [x]}, b: {cores: rest, vms: [x]}}", says: ["2:59:", "already belongs to lane a"]}
one interrupt in two lanes: {lanes: "{a: {cores: 0-3, interrupts: [x]}, b: {cores: rest, interrupts: [x]}}", says: ["2:73:", "already belongs to lane a"]}
own slice as a unit: {lanes: "{ci: {cores: rest, units: [hosttune-ci.slice]}}", says: ["2:35:", "kept by hosttune"]}
not a boolean: {lanes: "{ci: {cores: rest, other_containers: maybe}}", says: ["2:45:", "true or false"]}
no such node: {lanes: "{ci: {cores: rest, memory_nodes: 1}}", says: ["2:41:", "nodes with memory: 0"]}
no such governor: {lanes: "{ci: {cores: rest, governor: ondemand}}", says: ["2:37:", "it offers performance, powersave"]}
no such preference: {lanes: "{ci: {cores: rest, energy_preference: eco}}", says: ["2:46:", "balance_power, power"]}
preference that cannot be read back: {lanes: "{ci: {cores: rest, energy_preference: default}}", says: ["2:46:", "cannot be checked"]}
preference under performance: {lanes: "{ci: {cores: rest, governor: performance, energy_preference: power}}", says: ["2:69:", "powersave"]}
watts without a unit: {gpus: "{all: {power_limit: 400}}", says: ["2:27:", "has no unit"]}
limit out of range: {gpus: "{0: {power_limit: 300 W}}", says: ["2:25:", "400 W to 600 W"]}
limit without persistence: {gpus: "{all: {power_limit: min, persistence: no}}", says: ["2:45:", "forgets"]}
inherited limit without persistence: {gpus: "{all: {power_limit: min}, 1: {persistence: false}}", says: ["2:50:", "forgets"]}
one index twice: {gpus: "{0: {persistence: on}, 00: {persistence: on}}", says: ["2:30:", "same card"]}
index and address of one card: {gpus: "{0: {persistence: on}, '01:00.0': {persistence: on}}", says: ["2:30:", "same card"]}
not a card: {gpus: "{first: {persistence: on}}", says: ["2:8:", "does not name a GPU"]}
code fence: {file: "```yaml\nversion: 1\n```\n", says: ["1:1: not valid YAML", "Markdown code fence"]}
no-break space: {file: "version:\u00a01\nlanes: {}\n", says: ["2:6: not valid YAML", "line 1 has a no-break space"]}
almost rest: {lanes: "{ci: {cores: rest.}}", says: ["2:21:", "did you mean rest?"]}
label with a colon: {lanes: "{ci: {cores: rest, containers: [{label: 'team: a'}]}}", says: ["2:48:", "key=value"]}
