# For `promtool test rules`. Each alert fires for one series, and stays quiet for another.
rule_files: [../../../deploy/monitoring/alerts.yaml]
tests:
  - name: a standby alone is no leader
    interval: 1m
    input_series:
      - {series: 'stockman_leader{instance="a"}', values: 1+0x10 stale}
      - {series: 'stockman_leader{instance="b"}', values: 0+0x30}
    alert_rule_test:
      - {alertname: StockmanHasNoLeader, eval_time: 10m, exp_alerts: []}
      - alertname: StockmanHasNoLeader
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No manager acts. Clusters run on, and nothing is repaired."}
  - name: only what lasts is reported
    interval: 1m
    input_series:
      - {series: 'stockman_pool_machines{namespace="a",pool="short",state="desired"}', values: 3+0x60}
      - {series: 'stockman_pool_machines{namespace="a",pool="short",state="ready"}', values: 2+0x60}
      - {series: 'stockman_pool_machines{namespace="a",pool="growing",state="desired"}', values: 3+0x60}
      - {series: 'stockman_pool_machines{namespace="a",pool="growing",state="ready"}', values: 0+0x20 3+0x40}
      - {series: 'stockman_held{instance="a"}', values: 1+0x60}
      - {series: 'stockman_held{instance="b"}', values: 0+0x40 1+0x20}
      - {series: 'stockman_needs_attention{kind="cluster",name="a"}', values: 1+0x60}
      - {series: 'stockman_needs_attention{kind="cluster",name="b"}', values: 0+0x60}
      - {series: 'stockman_etcd_members{namespace="a",healthy="false"}', values: 1+0x60}
      - {series: 'stockman_etcd_members{namespace="b",healthy="false"}', values: 0+0x60}
      - {series: 'stockman_store_writes_total{instance="a",result="Failed"}', values: 0+1x60}
      - {series: 'stockman_store_writes_total{instance="b",result="Failed"}', values: 7+0x60}
      - {series: 'stockman_revision_rejected{namespace="a"}', values: 1+0x60}
      - {series: 'stockman_revision_rejected{namespace="b"}', values: 0+0x60}
      - {series: 'stockman_unreadable_objects{instance="a"}', values: 1+0x60}
      - {series: 'stockman_unreadable_objects{instance="b"}', values: 0+0x60}
      - {series: 'stockman_panics_total{instance="a"}', values: 0+0x40 1+0x20}
      - {series: 'stockman_panics_total{instance="b"}', values: 7+0x60}
      - {series: 'process_open_fds{job="stockman",instance="a"}', values: 900+0x60}
      - {series: 'process_max_fds{job="stockman",instance="a"}', values: 1000+0x60}
      - {series: 'process_open_fds{job="stockman",instance="b"}', values: 100+0x60}
      - {series: 'process_max_fds{job="stockman",instance="b"}', values: 1000+0x60}
    alert_rule_test:
      - alertname: StockmanPoolIsShort
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, pool: short}
            exp_annotations: {summary: "Pool a/short lacks ready machines."}
      - alertname: StockmanRevisionWasRejected
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a}
            exp_annotations: {summary: "New programs failed in a. Run `stockman status`."}
      - alertname: StockmanCannotReadAnObject
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "A stored object is not managed. The manager's log names it."}
      - alertname: StockmanPanics
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "A task of the manager has panicked. Its log says where."}
      - alertname: StockmanIsHeld
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "A restore of the store keeps this manager from acting."}
      - alertname: StockmanNeedsAttention
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, kind: cluster, name: a}
            exp_annotations: {summary: "Run `stockman why cluster/a`."}
      - alertname: StockmanEtcdMemberIsDown
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: a, healthy: "false"}
            exp_annotations: {summary: "An etcd member of a is down."}
      - alertname: StockmanStoreRefusesWrites
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The store keeps refusing writes. The manager's log says why."}
      - alertname: StockmanIsShortOfFiles
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, job: stockman, instance: a}
            exp_annotations: {summary: "The manager is near its limit of open files."}
  - name: a rollout is slow after six hours without progress, and a backup old after a day
    interval: 5m
    input_series:
      - {series: 'stockman_pool_machines{namespace="a",pool="stuck",state="desired"}', values: 500+0x400}
      - {series: 'stockman_pool_machines{namespace="a",pool="stuck",state="updated"}', values: 500+0x100 0+0x300}
      - {series: 'stockman_pool_machines{namespace="a",pool="moving",state="desired"}', values: 500+0x400}
      - {series: 'stockman_pool_machines{namespace="a",pool="moving",state="updated"}', values: 0+1x400}
      - {series: 'stockman_backup_timestamp_seconds{policy="p",folder="old"}', values: 0+0x400}
      - {series: 'stockman_backup_timestamp_seconds{policy="p",folder="new"}', values: 0+300x400}
      - {series: 'stockman_backup_timestamp_seconds{policy="p",folder="asleep.1234"}', values: 0+0x400}
      - {series: 'stockman_hibernated{namespace="asleep"}', values: 1+0x400}
      - {series: 'stockman_backups_verified{policy="p"}', values: 0 0 1+0x20 0+0x20}
    alert_rule_test:
      - {alertname: StockmanBackupsAreNotVerified, eval_time: 2h, exp_alerts: []}
      - alertname: StockmanBackupsAreNotVerified
        eval_time: 3h
        exp_alerts:
          - exp_labels: {severity: warning, policy: p}
            exp_annotations: {summary: "A backup by p is damaged, or none has been verified in time. See its Verified condition."}
      - {alertname: StockmanRolloutIsSlow, eval_time: 14h, exp_alerts: []}
      - alertname: StockmanRolloutIsSlow
        eval_time: 15h
        exp_alerts:
          - exp_labels: {severity: info, namespace: a, pool: stuck}
            exp_annotations: {summary: "Pool a/stuck has replaced no machine for 6 hours."}
      - alertname: StockmanBackupIsOld
        eval_time: 27h
        exp_alerts:
          - exp_labels: {severity: warning, policy: p, folder: old}
            exp_annotations: {summary: "old has had no backup by p for over a day."}
