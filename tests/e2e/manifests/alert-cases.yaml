# For `promtool test rules`.
rule_files: [../../../deploy/monitoring/alerts.yaml]
tests:
  - name: a standby alone is no leader
    input_series:
      - {series: 'stockman_leader{instance="a"}', values: 1x10 stale}
      - {series: 'stockman_leader{instance="b"}', values: 0x30}
    alert_rule_test:
      - {alertname: StockmanHasNoLeader, eval_time: 10m, exp_alerts: []}
      - alertname: StockmanHasNoLeader
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No manager acts. Clusters run on, and nothing is repaired."}
  - name: only the pool that stays short is reported
    input_series:
      - {series: 'stockman_pool_machines{namespace="a",pool="short",state="desired"}', values: 3x60}
      - {series: 'stockman_pool_machines{namespace="a",pool="short",state="ready"}', values: 2x60}
      - {series: 'stockman_pool_machines{namespace="a",pool="growing",state="desired"}', values: 3x60}
      - {series: 'stockman_pool_machines{namespace="a",pool="growing",state="ready"}', values: 0x10 3x50}
    alert_rule_test:
      - alertname: StockmanPoolIsShort
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, pool: short, state: ready}
            exp_annotations: {summary: "Pool a/short lacks ready machines."}
