# Prometheus alert rules. They expect the managers' scrape job to be named stockman.
groups:
  - name: stockman
    rules:
      - alert: StockmanHasNoLeader
        expr: absent(stockman_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No manager acts. Clusters run on, and nothing is repaired."}
      - alert: StockmanIsHeld
        expr: stockman_held == 1
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "A restore of the store keeps this manager from acting."}
      - alert: StockmanNeedsAttention
        expr: stockman_needs_attention == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Run `stockman why {{ $labels.kind }}/{{ $labels.name }}`."}
      - alert: StockmanPoolIsShort
        expr: stockman_pool_machines{state="ready"} < ignoring(state) stockman_pool_machines{state="desired"}
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Pool {{ $labels.namespace }}/{{ $labels.pool }} lacks ready machines."}
      - alert: StockmanRolloutIsSlow
        expr: |
          stockman_pool_machines{state="updated"} < ignoring(state) stockman_pool_machines{state="desired"}
            and ignoring(state) changes(stockman_pool_machines{state="updated"}[15m]) == 0
        for: 6h
        labels: {severity: info}
        annotations: {summary: "Pool {{ $labels.namespace }}/{{ $labels.pool }} has replaced no machine for 6 hours."}
      - alert: StockmanEtcdMemberIsDown
        expr: stockman_etcd_members{healthy="false"} > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "An etcd member of {{ $labels.namespace }} is down."}
      - alert: StockmanBackupIsOld
        # A hibernated cluster does not change, and gets its next backup once it has woken.
        expr: |
          time() - stockman_backup_timestamp_seconds > 26 * 3600 unless on(policy, folder) (
            label_replace(stockman_backup_timestamp_seconds, "namespace", "$1", "folder", "([^.]*).*")
              and on(namespace) max_over_time(stockman_hibernated[1h]) == 1
          )
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.folder }} has had no backup by {{ $labels.policy }} for over a day."}
      - alert: StockmanBackupsAreNotVerified
        expr: stockman_backups_verified == 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "A backup by {{ $labels.policy }} is damaged, or none has been verified in time. See its Verified condition."}
      - alert: StockmanStoreRefusesWrites
        expr: sum by (instance) (rate(stockman_store_writes_total{result=~"Failed|Throttled"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The store keeps refusing writes. The manager's log says why."}
      - alert: StockmanRevisionWasRejected
        expr: stockman_revision_rejected == 1
        labels: {severity: warning}
        annotations: {summary: "New programs failed in {{ $labels.namespace }}. Run `stockman status`."}
      - alert: StockmanCannotReadAnObject
        expr: stockman_unreadable_objects > 0
        labels: {severity: warning}
        annotations: {summary: "A stored object is not managed. The manager's log names it."}
      - alert: StockmanPanics
        expr: increase(stockman_panics_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A task of the manager has panicked. Its log says where."}
      - alert: StockmanIsShortOfFiles
        expr: process_open_fds{job="stockman"} / process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The manager is near its limit of open files."}
