version: 1
lanes:
  protected:
    cores: 0-3                # physical cores, SMT siblings included
    exclusive: true           # everything else stays off them
    lend: {to: ci}            # but CI may borrow those that are idle
    containers:
      - sglang
      - label: com.docker.compose.project=prod
  ci:
    cores: rest
    max_frequency: 4.5 GHz
    containers: [forgejo-runner, "buildx_buildkit_*", "FORGEJO-ACTIONS-*"]
gpus:
  all: {power_limit: 400 W}
keep_below:
  cpu_temperature: 72 C
  by_slowing: [{lane: ci, down_to: 3 GHz}]
