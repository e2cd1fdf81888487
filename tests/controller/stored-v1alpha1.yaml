# Objects as release 0.1.0 stored them. Never edit this file: every later release must still accept and read them.
apiVersion: vacate.dev/v1alpha1
kind: Maintenance
metadata: {name: worker-1-firmware}
spec:
  nodeName: worker-1
  requestor: firmware-team
  reason: BMC update
  priority: 7
  cordon: Immediately
  deadline: 2h
  suspend: true
  whileHeld: {labels: {example.com/state: down}, annotations: {example.com/why: firmware}}
  drain:
    enabled: false
    delay: 30s
    force: true
    deleteEmptyDirData: true
    podSelector: tier!=system
    timeout: 1h30m
    maxAttempts: 3
    backoff: 1m
    onFailure: Hold
    gracePeriodSeconds: 20
    maxGracePeriodSeconds: 60
    skipWaitForDeleteTimeoutSeconds: 300
    surge: true
    waitForReplacements: true
    order: Priority
    last: [app=storage]
    waitFor: [app=batch]
    waitForJobs: true
    waitForVolumes: true
    skip: [app=agent]
    skipAnnotated: [example.com/stay=true]
    skipKinds: [StatefulSet]
    resources: [nvidia.com/*]
    resourceClaims: [gpu]
    refuseWhileJobsRun: true
    evictionRetries: 2
    evictionInterval: 5s
    disableEviction: true
    deleteAfter: 15m
    protectedNamespaces: {matchLabels: {protected: "true"}}
  steps:
    - action: reboot
      needsDrain: false
      expectReboot: true
      timeout: 20m
      retries: 1
      retryInterval: 1m
      until: {action: healthy, within: 6m, interval: 10s, timeout: 20s}
    - {action: restart-daemonset-pod, daemonSet: {namespace: drivers, name: ofed}}
  onSuccess: notify
  afterSteps: Hold
status:
  phase: Failed
  waitingFor: vacate retry
  conditions:
    - {type: Admitted, status: "True", reason: Admitted, message: in pool gpu, observedGeneration: 1,
       lastTransitionTime: "2026-01-02T03:04:05Z"}
  nodeUID: 0b0e6d52-6f3a-4c53-9d5e-3f1f1f0f7a11
  admittedAt: "2026-01-02T03:04:05Z"
  cordonedAt: "2026-01-02T03:04:06Z"
  drained: 5f2c9a1b
  attempts: 1
  nextRetry: "2026-01-02T03:30:00Z"
  expectedStart: "2026-01-02T03:00:00Z"
  steps:
    - {action: reboot, state: Failed, attempt: 2, failures: 2, startedAt: "2026-01-02T03:10:00Z", bootID: b1,
       message: exit status 1}
  failureReason: StepFailed
  failure: step reboot failed
  observedRetry: "1"
  finishedAt: "2026-01-02T03:20:00Z"
---
apiVersion: vacate.dev/v1alpha1
kind: MaintenancePool
metadata: {name: gpu}
spec:
  nodeSelector:
    matchLabels: {gpu: "true"}
    matchExpressions: [{key: zone, operator: In, values: [a, b]}]
  maxUnavailable: 10%
  paused: true
  topologyKey: topology.kubernetes.io/zone
  minInterval: 10m
  cooldown: 2m
  gate: cluster-healthy
  windows: [{schedule: "0 22 * * 1-5", duration: 6h, timeZone: Europe/Berlin}]
status: {nodes: 20, limit: 2, held: 1, unavailable: 1, queued: 3}
---
apiVersion: vacate.dev/v1alpha1
kind: MaintenanceRule
metadata: {name: kernel-deadlock}
spec:
  nodeSelector: {matchLabels: {pool: workers}}
  trigger:
    condition: {type: KernelDeadlock, status: Unknown, for: 5m}
  maxNodes: 3
  dryRun: true
  template: {drain: {deleteEmptyDirData: true}}
status: {active: 1, nodes: worker-1}
