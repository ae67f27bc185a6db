# For `promtool test rules`.
rule_files: [../../packaging/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: host good is healthy all through, and the others each have one fault
    interval: 2m
    input_series:
      - series: hosttune_last_pass_timestamp_seconds{instance="good", runner="apply"}
        values: 0+120x15
      - series: hosttune_last_pass_timestamp_seconds{instance="good", runner="daemon"}
        values: 0x15
      - series: hosttune_last_pass_timestamp_seconds{instance="stopped", runner="apply"}
        values: 0 120 240x13
      - series: hosttune_last_pass_timestamp_seconds{instance="stopped", runner="daemon"}
        values: 0+120x15
      - series: hosttune_last_pass_timestamp_seconds{instance="never", runner="daemon"}
        values: _x7 840+120x8
      - series: hosttune_last_pass_exit_code{instance="good", runner="apply"}
        values: 0 3 3 0x12
      - series: hosttune_last_pass_exit_code{instance="refused", runner="apply"}
        values: 0 0 2x13
      - series: hosttune_fights{instance="good", kind="containers", lane="ci"}
        values: 0x15
      - series: hosttune_fights{instance="fought", kind="containers", lane="ci"}
        values: 0x7 1x7
      - series: hosttune_fights{instance="named", kind="frequency", lane="ci"}
        values: 0x7 6x7
      - series: hosttune_fight_writer_pid{instance="named", kind="frequency", lane="ci", command="tuned", unit="tuned.service"}
        values: _x8 1234567x6
      - series: hosttune_fight_writer_pid{instance="named", kind="units", lane="ci", command="systemd", unit="init.scope"}
        values: _x8 1x6
    alert_rule_test:
      - {eval_time: 12m, alertname: HosttuneTimerDead}
      - {eval_time: 12m, alertname: HosttunePassFailing}
      - {eval_time: 12m, alertname: HosttuneFight}
      - eval_time: 24m
        alertname: HosttuneTimerDead
        exp_alerts:
          - exp_labels: {instance: stopped, severity: warning}
            exp_annotations:
              summary: hosttune's timer is not running on stopped; see `hosttune doctor`
          - exp_labels: {instance: never, severity: warning}
            exp_annotations:
              summary: hosttune's timer is not running on never; see `hosttune doctor`
      - eval_time: 24m
        alertname: HosttunePassFailing
        exp_alerts:
          - exp_labels: {instance: refused, runner: apply, severity: warning}
            exp_annotations:
              summary: hosttune's passes exit 2 on refused; see `hosttune check`
      - eval_time: 24m
        alertname: HosttuneFight
        exp_alerts:
          - exp_labels: {instance: fought, kind: containers, lane: ci, severity: warning}
            exp_annotations:
              summary: Something keeps undoing hosttune's containers on fought
          - exp_labels: {instance: named, kind: frequency, lane: ci, command: tuned, unit: tuned.service, severity: warning}
            exp_annotations:
              summary: tuned (pid 1234567) in tuned.service keeps undoing hosttune's frequency on named
          - exp_labels: {instance: named, kind: units, lane: ci, command: systemd, unit: init.scope, severity: warning}
            exp_annotations:
              summary: systemd (pid 1) in init.scope, acting for another, keeps undoing hosttune's units on named

  - name: a lane is saturated only if it is full, and waits, and stays so
    interval: 1m
    input_series:
      # The daemon restarts after 12 minutes, and its counters with it.
      - {series: 'hosttune_usage_seconds_total{instance="a"}', values: 0+60x12 60+60x17}
      - {series: 'hosttune_lane_cpus{instance="a", lane="ci"}', values: 4x30}
      - {series: 'hosttune_lane_busy_seconds_total{instance="a", lane="ci"}', values: 0+230x12 230+230x17}
      - {series: 'hosttune_lane_waiting_seconds_total{instance="a", lane="ci"}', values: 0+30x12 30+30x17}

      - {series: 'hosttune_usage_seconds_total{instance="b"}', values: 0+60x30}
      - {series: 'hosttune_lane_cpus{instance="b", lane="full"}', values: 4x30}
      - {series: 'hosttune_lane_busy_seconds_total{instance="b", lane="full"}', values: 0+240x30}
      - {series: 'hosttune_lane_waiting_seconds_total{instance="b", lane="full"}', values: 0+5x30}
      - {series: 'hosttune_lane_cpus{instance="b", lane="roomy"}', values: 8x30}
      - {series: 'hosttune_lane_busy_seconds_total{instance="b", lane="roomy"}', values: 0+240x30}
      - {series: 'hosttune_lane_waiting_seconds_total{instance="b", lane="roomy"}', values: 0+30x30}
      - {series: 'hosttune_lane_cpus{instance="b", lane="burst"}', values: 4x30}
      - {series: 'hosttune_lane_busy_seconds_total{instance="b", lane="burst"}', values: 0x11 240+240x18}
      - {series: 'hosttune_lane_waiting_seconds_total{instance="b", lane="burst"}', values: 0x11 30+30x18}

      # A daemon that was killed leaves its last figures for a while.
      - {series: 'hosttune_usage_seconds_total{instance="c"}', values: 600x30}
      - {series: 'hosttune_lane_cpus{instance="c", lane="ci"}', values: 4x30}
      - {series: 'hosttune_lane_busy_seconds_total{instance="c", lane="ci"}', values: 2400x30}
      - {series: 'hosttune_lane_waiting_seconds_total{instance="c", lane="ci"}', values: 500x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: HosttuneLaneSaturated}
      - eval_time: 20m
        alertname: HosttuneLaneSaturated
        exp_alerts:
          - exp_labels: {instance: a, lane: ci, severity: warning}
            exp_annotations:
              summary: Lane ci on a is full, and waits for a CPU 50% of the time; see `hosttune measure`

  - name: a tenant is out of place only if it stays so, and not during a pause
    interval: 1m
    input_series:
      - {series: 'hosttune_paused{instance="a"}', values: 0x10}
      - {series: 'hosttune_lane_tenants_out_of_place{instance="a", lane="ci"}', values: 0 2x9}
      - {series: 'hosttune_lane_tenants_out_of_place{instance="a", lane="web"}', values: 0 1 0 0 1 1 0 1 1 0 0}
      - {series: 'hosttune_paused{instance="paused"}', values: 1x10}
      - {series: 'hosttune_lane_tenants_out_of_place{instance="paused", lane="ci"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: HosttuneTenantOutOfPlace}
      - eval_time: 8m
        alertname: HosttuneTenantOutOfPlace
        exp_alerts:
          - exp_labels: {instance: a, lane: ci, severity: warning}
            exp_annotations:
              summary: 2 of lane ci's tenants can run outside it on a; see `hosttune check`

  - name: a target that is out of reach or unwatched is named, unless that soon passes
    interval: 1m
    input_series:
      - {series: 'hosttune_target_out_of_reach{instance="a", target="power"}', values: 1x10}
      - {series: 'hosttune_target_out_of_reach{instance="brief", target="power"}', values: 1x2 0x7}
      - {series: 'hosttune_target_watched{instance="a", target="power"}', values: 1x10}
      - {series: 'hosttune_target_watched{instance="b", target="cpu_power"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: HosttuneTargetOutOfReach}
      - eval_time: 6m
        alertname: HosttuneTargetOutOfReach
        exp_alerts:
          - exp_labels: {instance: a, target: power, severity: warning}
            exp_annotations:
              summary: power is above its target on a, with nothing left to slow; see `hosttune status`
      - eval_time: 6m
        alertname: HosttuneTargetUnwatched
        exp_alerts:
          - exp_labels: {instance: b, target: cpu_power, severity: warning}
            exp_annotations:
              summary: Nothing holds the target for cpu_power on b; see `hosttune check`

  - name: a daemon that has stopped sampling is noticed
    interval: 1m
    input_series:
      - {series: 'hosttune_usage_timestamp_seconds{instance="good"}', values: 0+60x20}
      - {series: 'hosttune_usage_timestamp_seconds{instance="stopped"}', values: 0 60 120x18}
    alert_rule_test:
      - {eval_time: 10m, alertname: HosttuneUsageStale}
      - eval_time: 15m
        alertname: HosttuneUsageStale
        exp_alerts:
          - exp_labels: {instance: stopped, severity: warning}
            exp_annotations:
              summary: hosttune's daemon has stopped sampling on stopped; see `systemctl status hosttune-daemon`

  - name: a lost rule is named with its likely tenants, and not during a pause
    interval: 1m
    input_series:
      - {series: 'hosttune_paused{instance="a"}', values: 0x10}
      - {series: 'hosttune_rule_lost{instance="a", kind="containers", lane="prod", rule="api", likely="api-2"}', values: 1x10}
      - {series: 'hosttune_paused{instance="paused"}', values: 1x10}
      - {series: 'hosttune_rule_lost{instance="paused", kind="containers", lane="prod", rule="api"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: HosttuneRuleLost}
      - eval_time: 6m
        alertname: HosttuneRuleLost
        exp_alerts:
          - exp_labels: {instance: a, kind: containers, lane: prod, rule: api, likely: api-2, severity: warning}
            exp_annotations:
              summary: The rule api of the exclusive lane prod no longer matches on a, and was probably meant for api-2; see `hosttune status`
