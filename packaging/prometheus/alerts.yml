groups:
  - name: hosttune
    rules:
      - alert: HosttuneTimerDead
        # The second half is a timer that has never run beside a daemon that has.
        expr: |
          time() - max without (runner) (hosttune_last_pass_timestamp_seconds{runner="apply"}) > 600
          or max without (runner) (hosttune_last_pass_timestamp_seconds{runner="daemon"})
          unless ignoring (runner) hosttune_last_pass_timestamp_seconds{runner="apply"}
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: hosttune's timer is not running on {{ $labels.instance }}; see `hosttune doctor`
      - alert: HosttunePassFailing
        expr: hosttune_last_pass_exit_code{runner="apply"} > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: hosttune's passes exit {{ $value }} on {{ $labels.instance }}; see `hosttune check`
      - alert: HosttuneFight
        expr: |
          hosttune_fight_writer_pid
          or (hosttune_fights > 0 unless ignoring (command, unit) hosttune_fight_writer_pid)
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ or $labels.command "Something" }}
            {{- if and $labels.command $value }} (pid {{ printf "%.0f" $value }}){{ end }}
            {{- with $labels.unit }} in {{ . }}{{ end }}
            {{- if or (eq $labels.unit "init.scope") (match "^(runc|crun)(:|$)" $labels.command) }}, acting for another,{{ end }}
            keeps undoing hosttune's {{ $labels.kind }} on {{ $labels.instance }}
      - alert: HosttuneLaneSaturated
        # The counters move in steps, so each is divided by the time that the same steps cover.
        expr: |
          rate(hosttune_lane_waiting_seconds_total[5m])
            / ignoring (lane) group_left rate(hosttune_usage_seconds_total[5m]) >= 0.1
          and rate(hosttune_lane_busy_seconds_total[5m]) / hosttune_lane_cpus
            / ignoring (lane) group_left rate(hosttune_usage_seconds_total[5m]) >= 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            Lane {{ $labels.lane }} on {{ $labels.instance }} is full, and waits for a CPU
            {{ $value | humanizePercentage }} of the time; see `hosttune measure`
      - alert: HosttuneTenantOutOfPlace
        expr: hosttune_lane_tenants_out_of_place > 0 unless ignoring (lane) hosttune_paused == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value }} of lane {{ $labels.lane }}'s tenants can run outside it on
            {{ $labels.instance }}; see `hosttune check`
      - alert: HosttuneRuleLost
        expr: hosttune_rule_lost == 1 unless ignoring (kind, lane, rule, likely) hosttune_paused == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            The rule {{ $labels.rule }} of the exclusive lane {{ $labels.lane }} no longer matches on
            {{ $labels.instance }}
            {{- with $labels.likely }}, and was probably meant for {{ . }}{{ end }}; see `hosttune status`
      - alert: HosttuneTargetOutOfReach
        # A load that comes in bursts leaves gaps.
        expr: avg_over_time(hosttune_target_out_of_reach[5m]) > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.target }} is above its target on {{ $labels.instance }}, with nothing left to
            slow; see `hosttune status`
      - alert: HosttuneTargetUnwatched
        expr: hosttune_target_watched == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            Nothing holds the target for {{ $labels.target }} on {{ $labels.instance }}; see
            `hosttune check`
      - alert: HosttuneUsageStale
        expr: time() - hosttune_usage_timestamp_seconds > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            hosttune's daemon has stopped sampling on {{ $labels.instance }};
            see `systemctl status hosttune-daemon`
