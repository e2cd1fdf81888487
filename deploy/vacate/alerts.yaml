# Prometheus rules. They expect every replica to be scraped, and one installation to a Prometheus.
groups:
  - name: vacate
    rules:
      - alert: VacateHasNoLeader
        expr: absent(vacate_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Vacate controller is leading, so no node is drained or released.
          description: Read the logs of the controller's pods.
      - alert: VacateMaintenanceFailed
        expr: max(vacate_maintenances{phase="Failed"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Maintenances have failed, and may be holding their nodes."
          description: Run `vacate status`, then `vacate retry` or `vacate release`.
      - alert: VacateDrainsKeepFailing
        expr: sum(increase(vacate_drains_total{result="failed"}[1h])) >= 3
        labels: {severity: warning}
        annotations:
          summary: Three or more attempts to drain failed within an hour.
          description: Run `vacate plan NODE`.
      - alert: VacateBlockedByBudget
        expr: sum by (budget) (rate(vacate_budget_blocked_seconds_total[15m])) > 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: PodDisruptionBudget {{ $labels.budget }} has been holding up drains for half an hour.
          description: Fix or scale its workload, or use `surge`.
      - alert: VacatePoolInvalid
        expr: min by (pool) (vacate_pool_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} is not valid, so it admits nothing.
          description: Run `vacate status` for the cause.
      - alert: VacatePoolFullOfOtherOutages
        expr: |
          max by (pool) (vacate_pool_queued) > 0
          and max by (pool) (vacate_pool_held) == 0
          and max by (pool) (vacate_pool_unavailable) >= max by (pool) (vacate_pool_limit > 0)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Nodes that are NotReady, or cordoned by someone else, fill pool {{ $labels.pool }} while requests wait.
          description: Repair or uncordon those nodes.
      - alert: VacateQueueIsOld
        expr: max(vacate_oldest_queued_seconds) > 86400
        labels: {severity: info}
        annotations:
          summary: A Maintenance has been queued for {{ $value | humanizeDuration }}.
          description: Look for a paused pool, or a node that nobody has released.
      - alert: VacateRuleStopped
        expr: min by (rule, reason) (vacate_rule_ready) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Rule {{ $labels.rule }} has stopped ({{ $labels.reason }}). `vacate status` says why.
      - alert: VacateNodeHeldTooLong
        expr: max by (node) (vacate_node_held_seconds) > 86400
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} has been cordoned for a Maintenance for {{ $value | humanizeDuration }}.
          description: Ask its requestor, or run `vacate release`.
      - alert: VacateRolloutStalled
        expr: |
          max by (rule) (vacate_rollout_nodes - vacate_rollout_done_nodes - vacate_rollout_failed_nodes) > 0
          and max by (rule) (changes(vacate_rollout_done_nodes[1h])) == 0
          unless max by (rule) (vacate_waits{code=~"OutsideWindow|Paused|Suspended|Notice|TooSoon"})
          unless max by (rule) (vacate_rollout_waiting_nodes{code=~"Soak|Halted"})
        for: 12h
        labels: {severity: warning}
        annotations:
          summary: Rollout {{ $labels.rule }} has finished no node for 12 hours, and has {{ $value }} left.
          description: The dashboard and `vacate status` say what it waits for.
      - alert: VacateEmergencyStop
        expr: max(vacate_emergency_stop) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The emergency stop has been on for an hour, so no node is updated or repaired.
          description: Run `vacate resume --all` to lift it.
      - alert: VacateJobFailed
        expr: sum(increase(vacate_failed_jobs_total[1h])) > 0
        labels: {severity: info}
        annotations:
          summary: An eviction has failed a Job for good. The Maintenance's `status.lostWork` names it.
