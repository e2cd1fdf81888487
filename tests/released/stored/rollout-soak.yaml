# Captured from release 0.2.0: a rollout in its soak, a step under its lock, a suspension and the history. Never edit this file.
capturedAt: '2026-12-29T22:47:41Z'
objects:
- apiVersion: v1
  kind: Node
  metadata:
    name: a
    uid: f28a9e3d-4367-453a-b878-413fa6a867e7
    labels: {kubernetes.io/hostname: a, pool: workers}
    annotations: {rollout.vacate.dev/os: '{"version":"2","finishedAt":"2026-12-29T22:47:36.577483Z"}'}
  spec: {}
  status:
    nodeInfo: {bootID: 35807da3-4b60-409d-b01e-88e9b81ff24d}
- apiVersion: v1
  kind: Node
  metadata:
    name: b
    uid: eb2aba48-f336-4117-976f-6c228998beeb
    labels: {kubernetes.io/hostname: b, pool: workers}
    annotations: {}
  spec:
    taints:
    - {key: todo.vacate.dev/os, value: todo, effect: PreferNoSchedule}
  status:
    nodeInfo: {bootID: 594fa166-79f2-4e53-8c25-475db8e2636e}
- apiVersion: v1
  kind: Node
  metadata:
    name: c
    uid: 103188e8-5aa9-4e63-9325-df84e522a90a
    labels: {kubernetes.io/hostname: c, pool: workers}
    annotations: {}
  spec:
    taints:
    - {key: todo.vacate.dev/os, value: todo, effect: PreferNoSchedule}
  status:
    nodeInfo: {bootID: ebafc02c-0374-456f-83f9-2caa05cf5ad6}
- apiVersion: v1
  kind: Node
  metadata:
    name: locked
    uid: 00dcc974-7ef1-4ce0-8676-9dd68a14b836
    labels: {apart: 'true', kubernetes.io/hostname: locked, pool: workers}
    annotations: {vacate.dev/held-by: '{"version":1,"wasCordoned":false,"holders":[{"name":"maintenance/locked/92efac19","since":"2026-12-29T22:47:39Z"}],"covered":{}}', vacate.dev/working: '{"holder":"maintenance/locked/92efac19","run":"748a551a6280","seconds":25.0,"renewals":1}'}
  spec:
    unschedulable: true
    taints: []
  status:
    nodeInfo: {bootID: 978b8aa3-8ab2-4f83-934a-f565f9ff5f6f}
- apiVersion: v1
  kind: Node
  metadata:
    name: suspended
    uid: 05fe17b1-b21e-438b-9d20-fd0d13e25967
    labels: {apart: 'true', kubernetes.io/hostname: suspended, pool: workers}
    annotations: {}
  spec: {}
  status:
    nodeInfo: {bootID: 0b21aace-d7ab-4a12-978c-f8c595663d16}
- apiVersion: vacate.dev/v1alpha1
  kind: Maintenance
  metadata:
    finalizers: [vacate.dev/give-back]
    name: locked
    uid: 92efac19-0a5a-47f1-a92c-9f68d5442b25
  spec:
    afterSteps: Release
    cordon: OnAdmission
    drain: {backoff: 10s, delay: 0s, deleteEmptyDirData: false, disableEviction: false, enabled: true, force: false, gracePeriodSeconds: -1, keepOneReady: true, maxAttempts: 5, onFailure: Release, order: None, refuseWhileJobsRun: false, skipWaitForDeleteTimeoutSeconds: 0, surge: false, timeout: 10m, waitForJobs: false, waitForReplacements: false, waitForVolumes: false}
    exclusive: false
    nodeName: locked
    priority: 0
    steps:
    - {action: patch, expectReboot: false, needsDrain: true, retries: 0, retryInterval: 0s, timeout: 10m}
    suspend: false
    waitForReplacement: true
  status:
    admittedAt: '2026-12-29T22:47:39.360801Z'
    conditions:
    - {lastTransitionTime: '2026-12-29T22:47:39Z', observedGeneration: 1, reason: Admitted, status: 'True', type: Admitted}
    - {lastTransitionTime: '2026-12-29T22:47:39Z', observedGeneration: 1, reason: Drained, status: 'True', type: Drained}
    - {lastTransitionTime: '2026-12-29T22:47:39Z', observedGeneration: 1, reason: Working, status: 'False', type: Failed}
    - {lastTransitionTime: '2026-12-29T22:47:39Z', observedGeneration: 1, reason: Working, status: 'False', type: Ready}
    - {lastTransitionTime: '2026-12-29T22:47:39Z', observedGeneration: 1, reason: RunningStep, status: 'True', type: Reconciling}
    - {lastTransitionTime: '2026-12-29T22:47:39Z', observedGeneration: 1, reason: Working, status: 'False', type: Stalled}
    cordonedAt: '2026-12-29T22:47:39.360801Z'
    drained: 44136fa355b3
    nodeUID: 00dcc974-7ef1-4ce0-8676-9dd68a14b836
    observedGeneration: 1
    phase: Working
    startedAt: '2026-12-29T22:47:39.360801Z'
    steps:
    - action: patch
      attempt: 1
      bootID: 978b8aa3-8ab2-4f83-934a-f565f9ff5f6f
      startedAt: '2026-12-29T22:47:39.479288Z'
      state: Running
      step: {action: patch, retryInterval: 0s, timeout: 10m}
    waitingFor: step patch to end
- apiVersion: vacate.dev/v1alpha1
  kind: Maintenance
  metadata:
    annotations: {vacate.dev/asked: 03c639b0ff2bcffc, vacate.dev/cause: rollout of version 2}
    finalizers: [vacate.dev/give-back]
    labels: {vacate.dev/rule: os}
    name: os.a
    uid: 0d090cc1-a603-4e43-b947-eceb7b102e22
  spec:
    afterSteps: Release
    cordon: OnAdmission
    drain: {backoff: 10s, delay: 0s, deleteEmptyDirData: false, disableEviction: false, enabled: true, force: false, gracePeriodSeconds: -1, keepOneReady: true, maxAttempts: 5, onFailure: Release, order: None, refuseWhileJobsRun: false, skipWaitForDeleteTimeoutSeconds: 0, surge: false, timeout: 10m, waitForJobs: false, waitForReplacements: false, waitForVolumes: false}
    exclusive: false
    nodeName: a
    priority: 0
    reason: rollout of version 2
    requestor: rule/os
    steps:
    - {action: prepare, expectReboot: false, needsDrain: true, retries: 0, retryInterval: 0s, timeout: 10m}
    suspend: false
    version: '2'
    waitForReplacement: true
  status:
    conditions:
    - {lastTransitionTime: '2026-12-29T22:47:36Z', observedGeneration: 1, reason: Released, status: 'False', type: Admitted}
    - {lastTransitionTime: '2026-12-29T22:47:36Z', observedGeneration: 1, reason: Succeeded, status: 'False', type: Drained}
    - {lastTransitionTime: '2026-12-29T22:47:35Z', observedGeneration: 1, reason: Succeeded, status: 'False', type: Failed}
    - {lastTransitionTime: '2026-12-29T22:47:36Z', observedGeneration: 1, reason: Succeeded, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-29T22:47:36Z', observedGeneration: 1, reason: Succeeded, status: 'False', type: Reconciling}
    - {lastTransitionTime: '2026-12-29T22:47:35Z', observedGeneration: 1, reason: Succeeded, status: 'False', type: Stalled}
    finishedAt: '2026-12-29T22:47:36.519230Z'
    nodeUID: f28a9e3d-4367-453a-b878-413fa6a867e7
    observedGeneration: 1
    phase: Succeeded
    startedAt: '2026-12-29T22:47:35.694659Z'
    steps:
    - action: prepare
      attempt: 1
      bootID: 35807da3-4b60-409d-b01e-88e9b81ff24d
      finishedAt: '2026-12-29T22:47:36.114650Z'
      startedAt: '2026-12-29T22:47:35.834431Z'
      state: Done
      step: {action: prepare, retryInterval: 0s, timeout: 10m}
      version: '2'
- apiVersion: vacate.dev/v1alpha1
  kind: Maintenance
  metadata:
    annotations: {vacate.dev/suspended-by: '{"root (admin)":"after the audit"}'}
    name: suspended
    uid: f46fa27c-ebcf-4ec8-a1d9-a4da69da3e74
  spec:
    afterSteps: Release
    cordon: OnAdmission
    drain: {backoff: 10s, delay: 0s, deleteEmptyDirData: false, disableEviction: false, enabled: true, force: false, gracePeriodSeconds: -1, keepOneReady: true, maxAttempts: 5, onFailure: Release, order: None, refuseWhileJobsRun: false, skipWaitForDeleteTimeoutSeconds: 0, surge: false, timeout: 10m, waitForJobs: false, waitForReplacements: false, waitForVolumes: false}
    exclusive: false
    nodeName: suspended
    priority: 0
    steps:
    - {action: prepare, expectReboot: false, needsDrain: true, retries: 0, retryInterval: 0s, timeout: 10m}
    suspend: true
    waitForReplacement: true
  status:
    conditions:
    - {lastTransitionTime: '2026-12-29T22:47:37Z', message: spec.suspend to be lifted, observedGeneration: 2, reason: Suspended, status: 'False', type: Admitted}
    - {lastTransitionTime: '2026-12-29T22:47:37Z', observedGeneration: 2, reason: Pending, status: 'False', type: Drained}
    - {lastTransitionTime: '2026-12-29T22:47:37Z', observedGeneration: 2, reason: Pending, status: 'False', type: Failed}
    - {lastTransitionTime: '2026-12-29T22:47:37Z', observedGeneration: 2, reason: Pending, status: 'False', type: Ready}
    - {lastTransitionTime: '2026-12-29T22:47:37Z', observedGeneration: 2, reason: Suspended, status: 'True', type: Reconciling}
    - {lastTransitionTime: '2026-12-29T22:47:37Z', observedGeneration: 2, reason: Pending, status: 'False', type: Stalled}
    nodeUID: 05fe17b1-b21e-438b-9d20-fd0d13e25967
    observedGeneration: 2
    phase: Pending
    steps:
    - {action: prepare, state: Waiting}
    waitingFor: spec.suspend to be lifted
- apiVersion: vacate.dev/v1alpha1
  kind: MaintenancePool
  metadata: {name: workers, uid: fa2c8018-a0a7-49f5-9459-afe945436e57}
  spec:
    cooldown: 0s
    maxUnavailable: 2
    minInterval: 0s
    nodeSelector:
      matchLabels: {pool: workers}
    paused: false
  status:
    conditions:
    - {lastTransitionTime: '2026-12-29T22:47:35Z', observedGeneration: 3, reason: Valid, status: 'True', type: Valid}
    held: 1
    limit: 2
    nodes: 5
    queued: 0
    unavailable: 1
- apiVersion: vacate.dev/v1alpha1
  kind: MaintenanceRule
  metadata: {name: os, uid: 5e19f99d-bcd1-4f1b-9855-9ac6b21693bf}
  spec:
    dryRun: false
    maxNodes: 20%
    nodeSelector:
      matchExpressions:
      - {key: apart, operator: DoesNotExist}
    template:
      steps:
      - {action: prepare}
    trigger:
      rollout: {canary: 1, soak: 1h, version: '2'}
  status:
    active: 0
    conditions:
    - {lastTransitionTime: '2026-12-29T22:47:35Z', message: 'soaking until 2026-12-29T23:47:36Z', observedGeneration: 1, reason: Running, status: 'True', type: Ready}
    lastAction: 'asked for a: rollout of version 2'
    lastActionTime: '2026-12-29T22:47:35Z'
    rollout: {done: 1, failed: 0, total: 3, version: '2'}
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: vacate-ledger, namespace: vacate-system, uid: 4d196049-0c5c-496d-9078-0c30740a7e29}
  data: {ledger: '{"version":1,"places":{"92efac19-0a5a-47f1-a92c-9f68d5442b25":{"name":"locked","node":"locked","nodeUid":"00dcc974-7ef1-4ce0-8676-9dd68a14b836","admitted":true,"attempts":0,"pools":["workers"]}},"pools":{"workers":{"lastStart":"2026-12-29T22:47:39.323512Z","lastReturn":"2026-12-29T22:47:39.280300Z"}},"passedOver":{}}', pools: '[{"name":"workers","nodes":5,"limit":2,"held":1,"unavailable":1,"queued":0,"paused":false,"problem":""}]'}
- apiVersion: apps/v1
  kind: ControllerRevision
  metadata:
    name: maintenance-0d090cc1-a603-4e43-b947-eceb7b102e22
    namespace: vacate-system
    uid: 7b0796a5-992e-485e-9f39-23d327e03d4f
    labels: {vacate.dev/history: 'true'}
  data:
    name: os.a
    uid: 0d090cc1-a603-4e43-b947-eceb7b102e22
    node: a
    outcome: Succeeded
    requestor: rule/os
    reason: rollout of version 2
    rule: os
    class: Planned
    version: '2'
    createdAt: '2026-12-29T22:47:35Z'
    startedAt: '2026-12-29T22:47:35.694659Z'
    finishedAt: '2026-12-29T22:47:36.519230Z'
    podsEvicted: 0
    steps:
    - {action: prepare, state: Done, attempts: 1, startedAt: '2026-12-29T22:47:35.834431Z', finishedAt: '2026-12-29T22:47:36.114650Z'}
    failureReason: ''
    failure: ''
  revision: 1798584456
- apiVersion: apps/v1
  kind: ControllerRevision
  metadata:
    name: maintenance-bd637fe1-b87c-4820-a5bf-26e1a97cc421
    namespace: vacate-system
    uid: 55e3fd4e-5120-4318-bc03-0eae298a9cb4
    labels: {vacate.dev/history: 'true'}
  data:
    name: over
    uid: bd637fe1-b87c-4820-a5bf-26e1a97cc421
    node: locked
    outcome: Released
    requestor: storage
    reason: disk swap
    rule: ''
    class: Planned
    version: ''
    createdAt: '2026-12-29T22:47:39Z'
    startedAt: '2026-12-29T22:47:39.200156Z'
    finishedAt: '2026-12-29T22:47:39Z'
    podsEvicted: 0
    steps: []
    failureReason: ''
    failure: ''
  revision: 1798584459
