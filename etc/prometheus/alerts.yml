# Alerts for the output of `slurm-azbatch metrics`. List this file under rule_files in prometheus.yml.
groups:
  - name: slurm-azbatch
    rules:
      - alert: AzbatchVmLeaked
        expr: azbatch_pool_stray_vm_age_seconds > 1200
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Pool {{ $labels.pool }} is paying for a VM that nothing needs.
          description: Run `slurm-azbatch status` to see why Batch has not removed it.

      # Compared with the time now, so it also fires when nobody refreshes the metrics any more.
      - alert: AzbatchReconcilerStalled
        expr: time() - azbatch_reconciler_last_round_timestamp_seconds > 300 and azbatch_reconciler_needed == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Nothing is starting or removing the VMs of {{ $labels.cluster }}.
          description: Start slurm-azbatch.service, read its journal, and see that state_dir is not full.

      - alert: AzbatchSlurmUnreachable
        expr: azbatch_slurm_up == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The nodes of {{ $labels.cluster }} cannot be read from slurmctld.
          description: "`slurm-azbatch status` gives the error."

      # node_exporter goes on serving a file that nobody replaces.
      - alert: AzbatchMetricsStale
        expr: time() - max by (cluster) (azbatch_metrics_timestamp_seconds) > 600
        labels:
          severity: critical
        annotations:
          summary: The metrics of {{ $labels.cluster }} are over ten minutes old, so other alerts may be wrong.
          description: Run `slurm-azbatch metrics` as its cron job does, and read the error.

      # The first part names a cluster that has vanished. The second goes on after a day, if there is no other.
      - alert: AzbatchMetricsMissing
        expr: |
          max by (cluster) (max_over_time(azbatch_reconciler_needed[1d])) unless on (cluster) azbatch_reconciler_needed
          or absent_over_time(azbatch_reconciler_needed[1d])
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Prometheus gets no metrics from slurm-azbatch {{ $labels.cluster }}
          description: See that node_exporter is scraped, and that it can read the file of `slurm-azbatch metrics`.

      - alert: AzbatchPoolUnusable
        expr: azbatch_pool_error == 1
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The Batch pool of {{ $labels.pool }} cannot be read or used.
          description: Run `slurm-azbatch check`.

      - alert: AzbatchPoolCoolingDown
        expr: azbatch_pool_cooling_down == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} has failed to give VMs.
          description: "`slurm-azbatch status` gives the cause and the time of the next try."

      # A large pool always loses a few.
      - alert: AzbatchBootsFailing
        expr: |
          increase(azbatch_pool_failed_boots_total[1h]) > 2.5
          and increase(azbatch_pool_failed_boots_total[1h]) > 0.2 * increase(azbatch_pool_vms_bought_total[1h])
        labels:
          severity: warning
        annotations:
          summary: Over a fifth of the VMs of pool {{ $labels.pool }} fail to boot.
          description: "`slurm-azbatch why NODE` shows what the start task wrote."

      # A refusal without a cool-down was about VMs that were still leaving, and has passed.
      - alert: AzbatchQuotaReached
        expr: |
          increase(azbatch_pool_quota_refusals_total[1h]) > 0
          and on (cluster, pool) max_over_time(azbatch_pool_cooling_down[1h]) == 1
        labels:
          severity: warning
        annotations:
          summary: Azure refuses VMs to pool {{ $labels.pool }} for want of quota.
          description: Ask Azure for more quota or lower max_nodes, and release any job that was held.

      - alert: AzbatchNodesOutOfService
        expr: azbatch_pool_nodes_out_of_service{by="other"} > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} node(s) of pool {{ $labels.pool }} have been out of service for an hour."
          description: "`sinfo -R` gives the reasons. The reconciler does not resume nodes that others have drained."

      # A cap or a cool-down ends by itself and has its own alert, and so does a loan of the pool's VMs.
      - alert: AzbatchPoolHeldBack
        expr: |
          sum without (by) (azbatch_pool_nodes_out_of_service{by="reconciler"}) >= (azbatch_pool_max_nodes > 0)
          unless azbatch_pool_capped == 1
          unless azbatch_pool_paused == 1
          unless azbatch_pool_cooling_down == 1
          unless sum without (state) (azbatch_pool_vms) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The reconciler has kept every node of pool {{ $labels.pool }} drained for an hour.
          description: "`slurm-azbatch status` gives the reason, such as a VM size that is too small for the nodes."

      - alert: AzbatchManyNodesSick
        expr: azbatch_pool_replacing_halted == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: So many nodes of pool {{ $labels.pool }} are sick that the cause may lie outside their VMs.
          description: "`sinfo -R` gives the findings. Look at what the nodes share, such as the file server."

      - alert: AzbatchApplyDue
        expr: azbatch_apply_due == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Slurm or Batch differs from the config of {{ $labels.cluster }}.
          description: Run `slurm-azbatch apply`.

      # No price is looked up for a pool until a reconciler runs.
      - alert: AzbatchPriceMissing
        expr: |
          azbatch_pool_price_missing == 1
          and (azbatch_pool_capped == 1 or sum without (state) (azbatch_pool_vms) > 0)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} has no price, so its cost is unknown, and under a budget it buys nothing.
          description: Set the pool's `price`. The reconciler's log says why Azure gave none.

      - alert: AzbatchCostIncomplete
        expr: azbatch_unpriced_vm_seconds > 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Some of this month's VM time on {{ $labels.cluster }} has no price, so costs and budgets leave it out.
          description: "`slurm-azbatch cost` names the pools. Give them a price for that time."

      - alert: AzbatchBudgetNearlySpent
        expr: azbatch_cost_this_month > 0.9 * azbatch_budget_per_month
        labels:
          severity: warning
        annotations:
          summary: Cluster {{ $labels.cluster }} has spent 90% of this month's budget.
          description: "`slurm-azbatch cost --by account` shows who has spent it."

      - alert: AzbatchBudgetSpent
        expr: azbatch_cost_this_month >= azbatch_budget_per_month
        labels:
          severity: critical
        annotations:
          summary: Cluster {{ $labels.cluster }} has spent this month's budget, and buys no more VMs.
          description: Raise per_month in [budget], or jobs wait for the next month.

      - alert: AzbatchPoolBudgetNearlySpent
        expr: azbatch_pool_cost_this_month > 0.9 * azbatch_pool_budget_per_month
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} has spent 90% of this month's budget.
          description: "`slurm-azbatch cost --by account` shows who has spent it."

      # A budget of 0 closes a pool or an account on purpose.
      - alert: AzbatchPoolBudgetSpent
        expr: azbatch_pool_cost_this_month >= (azbatch_pool_budget_per_month > 0)
        labels:
          severity: critical
        annotations:
          summary: Pool {{ $labels.pool }} has spent this month's budget, and buys no more VMs.
          description: Raise the pool's per_month, or its jobs wait for the next month.

      - alert: AzbatchAccountBudgetNearlySpent
        expr: azbatch_account_cost > 0.9 * azbatch_account_budget
        labels:
          severity: warning
        annotations:
          summary: Account {{ $labels.account }} has spent 90% of its {{ $labels.period }} budget.
          description: Tell the account's owner.

      - alert: AzbatchAccountBudgetSpent
        expr: azbatch_account_cost >= (azbatch_account_budget > 0)
        labels:
          severity: warning
        annotations:
          summary: Account {{ $labels.account }} has spent its {{ $labels.period }} budget, so its jobs wait.
          description: Tell the account's owner, or raise the amount in [budget.accounts].
