# The reference workstation in an office: slow while people sit beside it, and slower when hot.
version: 1
lanes:
  protected:
    cores: 0-3
    min_frequency: 3 GHz      # so that a request never waits for the clock to rise
    containers: [sglang]
  ci:
    cores: rest
    max_frequency: 4.5 GHz    # at night and at weekends
    containers: [forgejo-runner, "buildx_buildkit_*", "FORGEJO-ACTIONS-*"]
gpus:
  all: {power_limit: 500 W}

# Later in the file wins: a sprint outranks the office hours, and heat outranks both.
profiles:
  office:
    when: {days: Mon-Fri, hours: 09:00-18:00}
    lanes: {ci: {max_frequency: 3.5 GHz}}
    gpus: {all: {power_limit: min}}
  sprint:                     # hosttune profile on sprint 2h
    lanes: {ci: {max_frequency: none}}
  hot:
    when: {cpu_above: 85 C, until_below: 75 C}
    lanes: {ci: {max_frequency: 3 GHz}}
