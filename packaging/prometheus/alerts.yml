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
