# An Intel hybrid desktop, where builds must not make the desktop lag or the fans
# roar. No core is named by number, so the file fits any mix of P and E cores.
version: 1
lanes:
  # Login sessions, and so the desktop, get the performance cores, uncapped.
  desktop:
    cores: {kind: performance}
    units: [user.slice]

  # Builds run in parallel and can wait, which suits the efficiency cores. The cap
  # cuts off their top clocks, which cost the most power for the least work.
  # For a build outside a container: `sudo hosttune run builds -- make -j8`.
  builds:
    cores: {kind: efficiency}
    max_frequency: 3 GHz
    # An energy preference needs powersave: the performance governor allows no other.
    # Remove this line if the driver is intel_cpufreq: there, powersave is the minimum clock.
    governor: powersave
    energy_preference: balance_power
    containers: ["buildx_buildkit_*", gitlab-runner, label: com.gitlab.gitlab-runner.managed=true]
