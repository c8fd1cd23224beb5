# promtool test rules deploy/monitoring/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a restart is quiet, and a member that stays down is reported once
    interval: 1m
    input_series:
      - {series: 'roundel_members{job="roundel",instance="a",state="down"}', values: 0 1 0 0 1x30}
      - {series: 'roundel_members{job="roundel",instance="b",state="down"}', values: 0 1 0 0 1x30}
      - {series: 'roundel_repair_lag_seconds{job="roundel",instance="a"}', values: 0+60x34}
    promql_expr_test:
      - {eval_time: 3m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 30m
        expr: count by (alertname) (ALERTS)
        exp_samples: [{labels: '{alertname="RoundelMemberDown"}', value: 1}]

  - name: a full store is reported, and a full cache is not
    interval: 1m
    input_series:
      - {series: 'roundel_node_info{job="roundel",instance="a",mode="store"}', values: 1x20}
      - {series: 'roundel_memory_used_bytes{job="roundel",instance="a"}', values: 90x20}
      - {series: 'roundel_memory_budget_bytes{job="roundel",instance="a"}', values: 100x20}
      - {series: 'roundel_node_info{job="roundel-cache",instance="b",mode="cache"}', values: 1x20}
      - {series: 'roundel_memory_used_bytes{job="roundel-cache",instance="b"}', values: 100x20}
      - {series: 'roundel_memory_budget_bytes{job="roundel-cache",instance="b"}', values: 100x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: RoundelMemoryNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, job: roundel, instance: a}
            exp_annotations:
              summary: a has used 90% of its memory for records.
              runbook: operations.md#memory-is-full

  - name: a burst of quorum failures is quiet, and a stream of them is critical
    interval: 15s
    input_series:
      - {series: 'roundel_quorum_failures_total{job="roundel",instance="a"}', values: 0 0 5x20 5+5x20}
    promql_expr_test:
      - {eval_time: 3m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 10m
        expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="RoundelQuorumFailures",severity="critical"}', value: 1}]

  - name: only a transfer that has stopped moving is reported
    interval: 1m
    input_series:
      - {series: 'roundel_ring_changing{job="roundel",instance="a"}', values: 1x40}
      - {series: 'roundel_partitions_transferred_total{job="roundel",instance="a"}', values: 0+10x20 200x20}
    promql_expr_test:
      - {eval_time: 20m, expr: ALERTS, exp_samples: []}
      - eval_time: 40m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="RoundelTransferStalled"}', value: 1}]

  - name: nodes of one job that founded two clusters are reported
    interval: 1m
    input_series:
      - {series: 'roundel_node_info{job="roundel",instance="a",cluster_id="1"}', values: 1x10}
      - {series: 'roundel_node_info{job="roundel",instance="b",cluster_id="2"}', values: 1x10}
    promql_expr_test:
      - eval_time: 10m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="RoundelSplitCluster"}', value: 1}]
