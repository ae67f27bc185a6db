# The reference workstation: a Ryzen 9 9950X (16 cores) and two RTX 5090.
version: 1
lanes:
  protected:
    cores: 0-3                # physical cores, SMT siblings included
    exclusive: true           # nothing else runs on them
    containers:
      - sglang
      - label: com.docker.compose.project=prod
  ci:
    cores: rest
    max_frequency: 4.5 GHz
    containers: [forgejo-runner, "buildx_buildkit_*", "FORGEJO-ACTIONS-*"]
gpus:
  all:
    power_limit: 400 W
    persistence: true
