# Prometheus alerts for Roundel. They expect one scrape job for each cluster, named roundel or roundel-something.
# Each `runbook` is a section of docs/operations.md. Critical means that clients are getting errors.
groups:
  - name: roundel
    rules:
      - alert: RoundelQuorumFailures
        expr: sum by (job) (rate(roundel_quorum_failures_total[1m])) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Commands on {{ $labels.job }} are failing because too few replicas answer."
          runbook: operations.md#a-majority-is-down

      - alert: RoundelWritesRefused
        expr: rate(roundel_writes_refused_total[1m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Writes through {{ $labels.instance }} are refused at the memory or disk limit."
          runbook: operations.md#memory-is-full

      - alert: RoundelDiskFull
        expr: roundel_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is out of disk space."
          runbook: operations.md#the-disk-is-full

      - alert: RoundelMemberDown
        expr: max by (job) (roundel_members{state="down"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Members of {{ $labels.job }} that are down: {{ $value }}."
          runbook: operations.md#a-node-is-down

      - alert: RoundelNodeUnreachable
        expr: up{job=~"roundel.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}."
          runbook: operations.md#a-node-is-down

      - alert: RoundelClusterUnreachable
        expr: max by (job) (up{job=~"roundel.*"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape any node of {{ $labels.job }}."
          runbook: operations.md#a-majority-is-down

      - alert: RoundelSplitCluster
        expr: count by (job) (count by (job, cluster_id) (roundel_node_info)) > 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The nodes of {{ $labels.job }} have founded {{ $value }} separate clusters."
          runbook: operations.md#two-clusters-were-founded

      - alert: RoundelNodeNotReady
        expr: roundel_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running but not ready."
          runbook: operations.md#a-node-does-not-join

      - alert: RoundelNodeRestarting
        expr: resets(roundel_uptime_seconds[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes."
          runbook: operations.md#a-node-is-down

      # A cache is meant to be full.
      - alert: RoundelMemoryNearlyFull
        expr: >-
          roundel_memory_used_bytes / roundel_memory_budget_bytes > 0.85
          and on (job, instance) roundel_node_info{mode="store"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its memory for records."
          runbook: operations.md#memory-is-full

      - alert: RoundelTombstonesPilingUp
        expr: roundel_tombstone_bytes / roundel_memory_limit_bytes > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Tombstones take {{ $value | humanizePercentage }} of the memory of {{ $labels.instance }}."
          runbook: operations.md#tombstones-pile-up

      # Lag always grows while a member is down, which has its own alert.
      - alert: RoundelRepairLagging
        expr: >-
          roundel_repair_lag_seconds > 900
          and on (job, instance) roundel_members{state="down"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not caught up with a fellow replica for {{ $value | humanizeDuration }}."
          runbook: operations.md#repair-lags

      - alert: RoundelTransferStalled
        expr: >-
          max by (job) (roundel_ring_changing) == 1
          and sum by (job) (rate(roundel_partitions_transferred_total[5m])) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A change of ring on {{ $labels.job }} is making no progress."
          runbook: operations.md#a-change-is-stuck

      - alert: RoundelSlowCommands
        expr: >-
          histogram_quantile(0.99, sum by (job, instance, le) (rate(roundel_command_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The 99th percentile of commands on {{ $labels.instance }} is {{ $value | humanizeDuration }}."
          runbook: operations.md#commands-are-slow

      - alert: RoundelSlowDisk
        expr: histogram_quantile(0.99, rate(roundel_fsync_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The 99th percentile of fsync on {{ $labels.instance }} is {{ $value | humanizeDuration }}."
          runbook: operations.md#commands-are-slow

      - alert: RoundelClientsRejected
        expr: rate(roundel_connections_rejected_total[1m]) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is refusing clients at its connection limit."
          runbook: operations.md#clients-are-refused

      - alert: RoundelClockSkew
        expr: abs(roundel_clock_skew_seconds) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} is {{ $value | humanizeDuration }} from the cluster's."
          runbook: operations.md#a-clock-is-wrong
