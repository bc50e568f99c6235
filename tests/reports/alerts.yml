# For `promtool test rules`. Each alert has a series that must fire it and one that must not.
rule_files:
  - ../../etc/prometheus/alerts.yml
tests:
  - interval: 1m
    input_series:
      - { series: 'azbatch_pool_stray_vm_age_seconds{pool="stuck"}', values: 0+60x60 }
      - { series: 'azbatch_pool_stray_vm_age_seconds{pool="busy"}', values: 200x60 }
      - { series: 'azbatch_reconciler_last_round_timestamp_seconds{cluster="stalled"}', values: 0x60 }
      - { series: 'azbatch_reconciler_needed{cluster="stalled"}', values: 1x60 }
      - { series: 'azbatch_reconciler_last_round_timestamp_seconds{cluster="asleep"}', values: 0x60 }
      - { series: 'azbatch_reconciler_needed{cluster="asleep"}', values: 0x60 }
      - { series: 'azbatch_reconciler_last_round_timestamp_seconds{cluster="working"}', values: 0+60x60 }
      - { series: 'azbatch_reconciler_needed{cluster="working"}', values: 1x60 }
      - { series: 'azbatch_pool_cooling_down{pool="stuck"}', values: 1x60 }
      - { series: 'azbatch_pool_cooling_down{pool="busy"}', values: 0x60 }
      - { series: 'azbatch_cost_this_month{cluster="working"}', values: 95x60 }
      - { series: 'azbatch_budget_per_month{cluster="working"}', values: 100x60 }
      - { series: 'azbatch_cost_this_month{cluster="asleep"}', values: 5x60 }
      - { series: 'azbatch_budget_per_month{cluster="asleep"}', values: 100x60 }
    promql_expr_test:
      - expr: count by (alertname, pool, cluster) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - { labels: '{alertname="AzbatchVmLeaked", pool="stuck"}', value: 1 }
          - { labels: '{alertname="AzbatchReconcilerStalled", cluster="stalled"}', value: 1 }
          - { labels: '{alertname="AzbatchPoolCoolingDown", pool="stuck"}', value: 1 }
          - { labels: '{alertname="AzbatchBudgetNearlySpent", cluster="working"}', value: 1 }

  # The controller.
  - interval: 1m
    input_series:
      - { series: 'azbatch_reconciler_needed{cluster="c"}', values: 0x120 }
      - { series: 'azbatch_slurm_up{cluster="down"}', values: 0x90 }
      - { series: 'azbatch_slurm_up{cluster="restarted"}', values: 1x84 0x5 }
      - { series: 'azbatch_apply_due{cluster="forgotten"}', values: 1x90 }
      - { series: 'azbatch_apply_due{cluster="editing"}', values: 0x59 1x30 }
      - { series: 'azbatch_metrics_timestamp_seconds{cluster="stale"}', values: 60x90 }
      - { series: 'azbatch_metrics_timestamp_seconds{cluster="c"}', values: 0+60x90 }
      - { series: 'azbatch_metrics_timestamp_seconds{cluster="c", instance="backup"}', values: 0x90 }
      - { series: 'azbatch_reconciler_needed{cluster="vanished"}', values: 0x30 }
    promql_expr_test:
      - expr: count by (alertname, pool, cluster, account) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - { labels: '{alertname="AzbatchSlurmUnreachable", cluster="down"}', value: 1 }
          - { labels: '{alertname="AzbatchApplyDue", cluster="forgotten"}', value: 1 }
          - { labels: '{alertname="AzbatchMetricsStale", cluster="stale"}', value: 1 }
          - { labels: '{alertname="AzbatchMetricsMissing", cluster="vanished"}', value: 1 }

  # No metrics have ever arrived.
  - promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="AzbatchMetricsMissing"}', value: 1 }

  # Supply. The counters of `reset` start again from 0, and its failures are old.
  - interval: 1m
    input_series:
      - { series: 'azbatch_reconciler_needed{cluster="c"}', values: 0x120 }
      - { series: 'azbatch_pool_error{pool="locked"}', values: 1x90 }
      - { series: 'azbatch_pool_error{pool="blip"}', values: 0x84 1x5 }
      - { series: 'azbatch_pool_failed_boots_total{pool="broken"}', values: 0x70 3x19 }
      - { series: 'azbatch_pool_vms_bought_total{pool="broken"}', values: 0x70 3x19 }
      - { series: 'azbatch_pool_failed_boots_total{pool="large"}', values: 0x70 5x19 }
      - { series: 'azbatch_pool_vms_bought_total{pool="large"}', values: 0x70 500x19 }
      - { series: 'azbatch_pool_failed_boots_total{pool="unlucky"}', values: 0x70 2x19 }
      - { series: 'azbatch_pool_vms_bought_total{pool="unlucky"}', values: 0x70 2x19 }
      - { series: 'azbatch_pool_failed_boots_total{pool="reset"}', values: 40x70 0x19 }
      - { series: 'azbatch_pool_vms_bought_total{pool="reset"}', values: 50x70 0x19 }
      - { series: 'azbatch_pool_quota_refusals_total{pool="full"}', values: 0x59 1x30 }
      - { series: 'azbatch_pool_cooling_down{pool="full", priority="spot"}', values: 0x59 1x10 0x19 }
      - { series: 'azbatch_pool_quota_refusals_total{pool="passed"}', values: 0x59 1x30 }
      - { series: 'azbatch_pool_cooling_down{pool="passed"}', values: 0x90 }
      - { series: 'azbatch_pool_quota_refusals_total{pool="sold-out"}', values: 4x90 }
      - { series: 'azbatch_pool_cooling_down{pool="sold-out"}', values: 0x59 1x10 0x19 }
    promql_expr_test:
      - expr: count by (alertname, pool, cluster, account) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - { labels: '{alertname="AzbatchPoolUnusable", pool="locked"}', value: 1 }
          - { labels: '{alertname="AzbatchBootsFailing", pool="broken"}', value: 1 }
          - { labels: '{alertname="AzbatchQuotaReached", pool="full"}', value: 1 }

  # Nodes.
  - interval: 1m
    input_series:
      - { series: 'azbatch_reconciler_needed{cluster="c"}', values: 0x120 }
      - { series: 'azbatch_pool_nodes_out_of_service{pool="sick", by="other"}', values: 1x90 }
      - { series: 'azbatch_pool_nodes_out_of_service{pool="serviced", by="other"}', values: 0x59 1x30 }
      - { series: 'azbatch_pool_nodes_out_of_service{pool="small", by="reconciler"}', values: 4x90 }
      - { series: 'azbatch_pool_max_nodes{pool="small"}', values: 4x90 }
      - { series: 'azbatch_pool_nodes_out_of_service{pool="rationed", by="reconciler"}', values: 3x90 }
      - { series: 'azbatch_pool_max_nodes{pool="rationed"}', values: 4x90 }
      - { series: 'azbatch_pool_nodes_out_of_service{pool="capped", by="reconciler"}', values: 4x90 }
      - { series: 'azbatch_pool_max_nodes{pool="capped"}', values: 4x90 }
      - { series: 'azbatch_pool_nodes_out_of_service{pool="cooling", by="reconciler"}', values: 4x90 }
      - { series: 'azbatch_pool_max_nodes{pool="cooling"}', values: 4x90 }
      - { series: 'azbatch_pool_nodes_out_of_service{pool="lent", by="reconciler"}', values: 4x90 }
      - { series: 'azbatch_pool_max_nodes{pool="lent"}', values: 4x90 }
      - { series: 'azbatch_pool_capped{pool="capped"}', values: 1x90 }
      - { series: 'azbatch_pool_cooling_down{pool="cooling"}', values: 1x90 }
      - { series: 'azbatch_pool_vms{pool="lent", state="busy"}', values: 4x90 }
      - { series: 'azbatch_pool_vms{pool="small", state="busy"}', values: 0x90 }
    promql_expr_test:
      - expr: count by (alertname, pool, cluster, account) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - { labels: '{alertname="AzbatchNodesOutOfService", pool="sick"}', value: 1 }
          - { labels: '{alertname="AzbatchPoolHeldBack", pool="small"}', value: 1 }
          - { labels: '{alertname="AzbatchPoolCoolingDown", pool="cooling"}', value: 1 }

  # Money.
  - interval: 1m
    input_series:
      - { series: 'azbatch_reconciler_needed{cluster="c"}', values: 0x120 }
      - { series: 'azbatch_pool_price_missing{pool="running"}', values: 1x30 }
      - { series: 'azbatch_pool_vms{pool="running", state="busy"}', values: 1x30 }
      - { series: 'azbatch_pool_price_missing{pool="capped"}', values: 1x30 }
      - { series: 'azbatch_pool_capped{pool="capped"}', values: 1x30 }
      - { series: 'azbatch_pool_price_missing{pool="unused"}', values: 1x30 }
      - { series: 'azbatch_pool_vms{pool="unused", state="busy"}', values: 0x30 }
      - { series: 'azbatch_pool_price_missing{pool="priced"}', values: 0x30 }
      - { series: 'azbatch_pool_vms{pool="priced", state="busy"}', values: 1x30 }
      - { series: 'azbatch_unpriced_vm_seconds{cluster="spent"}', values: 7200x30 }
      - { series: 'azbatch_unpriced_vm_seconds{cluster="c"}', values: 30x30 }
      - { series: 'azbatch_cost_this_month{cluster="spent"}', values: 100x30 }
      - { series: 'azbatch_budget_per_month{cluster="spent"}', values: 100x30 }
      - { series: 'azbatch_pool_cost_this_month{pool="spent"}', values: 100x30 }
      - { series: 'azbatch_pool_budget_per_month{pool="spent"}', values: 100x30 }
      - { series: 'azbatch_account_cost{account="spent", period="total"}', values: 100x30 }
      - { series: 'azbatch_account_budget{account="spent", period="total"}', values: 100x30 }
      - { series: 'azbatch_pool_cost_this_month{pool="nearly"}', values: 91x30 }
      - { series: 'azbatch_pool_budget_per_month{pool="nearly"}', values: 100x30 }
      - { series: 'azbatch_account_cost{account="nearly", period="total"}', values: 91x30 }
      - { series: 'azbatch_account_budget{account="nearly", period="total"}', values: 100x30 }
      - { series: 'azbatch_pool_cost_this_month{pool="frugal"}', values: 89x30 }
      - { series: 'azbatch_pool_budget_per_month{pool="frugal"}', values: 100x30 }
      - { series: 'azbatch_account_cost{account="frugal", period="total"}', values: 89x30 }
      - { series: 'azbatch_account_budget{account="frugal", period="total"}', values: 100x30 }
      - { series: 'azbatch_pool_cost_this_month{pool="closed"}', values: 0x30 }
      - { series: 'azbatch_pool_budget_per_month{pool="closed"}', values: 0x30 }
      - { series: 'azbatch_account_cost{account="closed", period="total"}', values: 0x30 }
      - { series: 'azbatch_account_budget{account="closed", period="total"}', values: 0x30 }
    promql_expr_test:
      - expr: count by (alertname, pool, cluster, account) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="AzbatchPriceMissing", pool="running"}', value: 1 }
          - { labels: '{alertname="AzbatchPriceMissing", pool="capped"}', value: 1 }
          - { labels: '{alertname="AzbatchBudgetNearlySpent", cluster="spent"}', value: 1 }
          - { labels: '{alertname="AzbatchBudgetSpent", cluster="spent"}', value: 1 }
          - { labels: '{alertname="AzbatchPoolBudgetNearlySpent", pool="spent"}', value: 1 }
          - { labels: '{alertname="AzbatchPoolBudgetNearlySpent", pool="nearly"}', value: 1 }
          - { labels: '{alertname="AzbatchPoolBudgetSpent", pool="spent"}', value: 1 }
          - { labels: '{alertname="AzbatchAccountBudgetNearlySpent", account="spent"}', value: 1 }
          - { labels: '{alertname="AzbatchAccountBudgetNearlySpent", account="nearly"}', value: 1 }
          - { labels: '{alertname="AzbatchAccountBudgetSpent", account="spent"}', value: 1 }
          - { labels: '{alertname="AzbatchCostIncomplete", cluster="spent"}', value: 1 }

  # Sick nodes that are soon replaced after all need nobody.
  - interval: 1m
    input_series:
      - { series: 'azbatch_pool_replacing_halted{cluster="c", pool="outage"}', values: 1x10 }
      - { series: 'azbatch_pool_replacing_halted{cluster="c", pool="brief"}', values: 0x7 1x2 }
    promql_expr_test:
      - expr: count by (pool) (ALERTS{alertstate="firing", alertname="AzbatchManyNodesSick"})
        eval_time: 10m
        exp_samples:
          - { labels: '{pool="outage"}', value: 1 }
