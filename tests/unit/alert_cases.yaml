# For `promtool test rules`. Each case lists every alert that fires, so it also shows that the others stay quiet.
rule_files: [../../deploy/alerts.yaml]
tests:
  - name: a healthy worker with duplicates, a short pause, a rebalance and a shrinking lag alerts nobody
    interval: 1m
    input_series:
      - {series: 'up{job="delay-plugin", instance="a"}', values: 1x40}
      - {series: 'delay_plugin_healthy{instance="a"}', values: 1x40}
      - {series: 'delay_plugin_connected{instance="a"}', values: 1x10 0 1x28}
      - {series: 'delay_plugin_partitions{deployment="d", instance="a"}', values: 12x40}
      - {series: 'delay_plugin_owned_partitions{deployment="d", instance="a"}', values: 6x10 0 6x28}
      - {series: 'delay_plugin_owned_partitions{deployment="d", instance="b"}', values: 6x40}
      - {series: 'delay_plugin_restoring_partitions{instance="a"}', values: 0x11 6x3 0x24}
      - {series: 'delay_plugin_overdue_seconds{deployment="d", target="t", reason="paused"}', values: 0+60x40}
      - {series: 'delay_plugin_input_lag_offsets{deployment="d"}', values: 900000-10000x40}
      - {series: 'delay_plugin_records_total{deployment="d", outcome="duplicate"}', values: 0+100x40}
      - {series: 'delay_plugin_failures_total{deployment="d", outcome="too-far"}', values: 3x40}
      - {series: 'delay_plugin_transactions_total{instance="a", result="aborted"}', values: 0x10 9x29}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 40m, exp_samples: []}

  - name: the last worker is gone
    interval: 1m
    input_series:
      - {series: 'up{job="delay-plugin", instance="a"}', values: 1 0x20}
      - {series: 'delay_plugin_healthy{instance="a"}', values: 1 stale}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="DelayWorkerDown"}', value: 1}
          - {labels: '{alertname="DelayNoWorkers"}', value: 1}

  - name: one worker is stuck and another is cut off, so partitions lie idle
    interval: 1m
    input_series:
      - {series: 'delay_plugin_healthy{instance="a"}', values: 0x20}
      - {series: 'delay_plugin_connected{instance="b"}', values: 0x20}
      - {series: 'delay_plugin_partitions{deployment="d", instance="a"}', values: 12x20}
      - {series: 'delay_plugin_owned_partitions{deployment="d", instance="a"}', values: 6x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="DelayWorkerStuck"}', value: 1}
          - {labels: '{alertname="DelayKafkaUnreachable"}', value: 1}
          - {labels: '{alertname="DelayPartitionsUnowned"}', value: 1}

  - name: timers stay late while the reason changes, and a pause is forgotten
    interval: 1m
    input_series:
      - {series: 'delay_plugin_healthy{instance="a"}', values: 1x20}
      - {series: 'delay_plugin_overdue_seconds{deployment="d", target="t", reason="target-down"}', values: 60 120 stale}
      - {series: 'delay_plugin_overdue_seconds{deployment="d", target="t", reason="backlog"}', values: _ _ 180+60x10}
      - {series: 'delay_plugin_overdue_seconds{deployment="d", target="u", reason="paused"}', values: 4000+60x20}
    alert_rule_test:
      - alertname: DelayTimersOverdue
        eval_time: 3m
        exp_alerts:
          - exp_labels: {deployment: d, target: t, severity: critical}
            exp_annotations: {summary: Timers for t are 4m 0s late. delay-plugin stats says why.}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="DelayTimersOverdue"}', value: 1}
          - {labels: '{alertname="DelayTimersHeld"}', value: 1}

  - name: a slow restore, a growing lag, repeated aborts and the first dead letter
    interval: 1m
    input_series:
      - {series: 'delay_plugin_healthy{instance="a"}', values: 1x20}
      - {series: 'delay_plugin_restoring_partitions{instance="a"}', values: 2x20}
      - {series: 'delay_plugin_input_lag_offsets{deployment="d"}', values: 20000+5000x20}
      - {series: 'delay_plugin_transactions_total{instance="a", result="aborted"}', values: 0+4x20}
      - {series: 'delay_plugin_failures_total{deployment="d", outcome="bad-header"}', values: 0x14 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DelayRestoreSlow"}', value: 1}
          - {labels: '{alertname="DelayInputBehind"}', value: 1}
          - {labels: '{alertname="DelayTransactionsAborting"}', value: 1}
          - {labels: '{alertname="DelayDeadLetters"}', value: 1}
