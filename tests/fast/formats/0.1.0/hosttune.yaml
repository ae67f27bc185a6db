version: 1
metrics: true
lanes:
  protected:
    cores: [0]
    exclusive: true
    min_frequency: 3 GHz
    governor: performance
    containers: [web, sglang]
    units: [api.service]
  ci:
    cores: rest
    max_frequency: 4.5 GHz
    energy_preference: power
    memory_max: 2 GiB
    max_cache: 50%
    max_bandwidth: 20 GB/s
    containers: ["job*"]
    vms: [builder]
gpus:
  all: {power_limit: 500 W}
profiles:
  quiet:
    lanes: {ci: {max_frequency: 3.5 GHz}}
    gpus: {all: {power_limit: 450 W}}
  office:
    when: {days: Mon-Sun}
    lanes: {ci: {max_frequency: 3.2 GHz}}
  hot:
    when: {cpu_above: 85 C, until_below: 75 C}
    lanes: {ci: {max_frequency: 3 GHz}}
