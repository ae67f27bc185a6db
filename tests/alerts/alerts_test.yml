# For `promtool test rules`. Host good is healthy all through; the others each have one fault.
rule_files: [../../packaging/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 2m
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
