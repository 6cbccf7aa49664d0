# Prometheus alert rules. Add this file to rule_files, and scrape /metrics of every worker.
groups:
  - name: delay-plugin
    rules:
      # The one rule that depends on your scrape configuration: it expects the job to be called delay-plugin.
      - alert: DelayWorkerDown
        expr: up{job="delay-plugin"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} does not answer. Read its log."

      - alert: DelayNoWorkers
        expr: absent(delay_plugin_healthy)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No worker reports, so nothing may be delivered. Start one."

      - alert: DelayWorkerStuck
        expr: delay_plugin_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} makes no progress. Check its disk, and restart it."

      - alert: DelayKafkaUnreachable
        expr: delay_plugin_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Worker {{ $labels.instance }} cannot reach Kafka. Run delay-plugin doctor."

      - alert: DelayPartitionsUnowned
        expr: max by (deployment) (delay_plugin_partitions) - sum by (deployment) (delay_plugin_owned_partitions) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.deployment }} have no worker. Run delay-plugin stats."

      # The reason is left out of the labels, since it may change while the timers stay late.
      - alert: DelayTimersOverdue
        expr: max by (deployment, target) (delay_plugin_overdue_seconds{reason=~"backlog|input-blocked|target-down"}) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Timers for {{ $labels.target }} are {{ $value | humanizeDuration }} late. delay-plugin stats says why."

      - alert: DelayTimersHeld
        expr: max by (deployment, target, reason) (delay_plugin_overdue_seconds{reason=~"paused|rate-limit"}) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Timers for {{ $labels.target }} have been held back for over an hour: {{ $labels.reason }}."

      - alert: DelayRestoreSlow
        expr: delay_plugin_restoring_partitions > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} has been restoring for ten minutes. Those partitions deliver nothing."

      # A lag that is shrinking needs nobody.
      - alert: DelayInputBehind
        expr: |
          sum by (deployment) (delay_plugin_input_lag_offsets) > 10000
          and sum by (deployment) (deriv(delay_plugin_input_lag_offsets[10m])) >= 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.deployment }} is not catching up with its input. Add workers."

      - alert: DelayDeadLetters
        expr: sum by (deployment, outcome) (increase(delay_plugin_failures_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.deployment }} dead-lettered records as {{ $labels.outcome }}. Run delay-plugin dlq."

      # A rebalance aborts a few.
      - alert: DelayTransactionsAborting
        expr: increase(delay_plugin_transactions_total{result="aborted"}[5m]) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} keeps aborting transactions. Its log says why."
