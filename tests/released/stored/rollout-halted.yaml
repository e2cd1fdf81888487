# Captured from release 0.2.0: a rollout that has failed on one node, and has suspended its request for another. Never edit this file.
capturedAt: '2026-12-29T22:53:40Z'
objects:
- apiVersion: v1
  kind: Node
  metadata:
    name: a
    uid: ad43892b-fffa-4cd9-8cbf-3c43bf1b0407
    labels: {kubernetes.io/hostname: a, pool: workers}
    annotations: {rollout.vacate.dev/os: '{"version":"2","finishedAt":"2026-12-29T22:53:37.011232Z"}'}
  spec: {}
  status:
    nodeInfo: {bootID: b5c3b366-88ce-42b9-9384-a128f9ff6c3b}
- apiVersion: v1
  kind: Node
  metadata:
    name: b
    uid: 88f61ed1-7352-4ab7-b8e3-dbdcdeab9776
    labels: {kubernetes.io/hostname: b, pool: workers}
    annotations: {rollout.vacate.dev/os: '{"version":"2","failed":true}', vacate.dev/held-by: '{"version":1,"wasCordoned":false,"holders":[{"name":"maintenance/os.b/fc64570a","by":"rule/os","reason":"rollout of version 2","since":"2026-12-29T22:53:37Z"}],"covered":{}}'}
  spec:
    unschedulable: true
    taints: []
  status:
    nodeInfo: {bootID: 48dd9ef4-c26d-46e8-b0b0-d810fdb1edcc}
- apiVersion: v1
  kind: Node
  metadata:
    name: c
    uid: 5396a362-260b-45af-bd8d-11962225fc11
    labels: {kubernetes.io/hostname: c, pool: workers}
    annotations: {}
  spec: {}
  status:
    nodeInfo: {bootID: 09d98269-3c70-4887-a844-d711a3332248}
- apiVersion: vacate.dev/v1alpha1
  kind: Maintenance
  metadata:
    annotations: {vacate.dev/asked: 03c639b0ff2bcffc, vacate.dev/cause: rollout of version 2}
    finalizers: [vacate.dev/give-back]
    labels: {vacate.dev/rule: os}
    name: os.a
    uid: d59f8849-8800-44f9-a072-90711dfe9075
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
    - {action: healthy, expectReboot: false, needsDrain: true, retries: 0, retryInterval: 0s, timeout: 10m}
    suspend: false
    version: '2'
    waitForReplacement: true
  status:
    conditions:
    - {lastTransitionTime: '2026-12-29T22:53:36Z', observedGeneration: 1, reason: Released, status: 'False', type: Admitted}
    - {lastTransitionTime: '2026-12-29T22:53:36Z', observedGeneration: 1, reason: Succeeded, status: 'False', type: Drained}
    - {lastTransitionTime: '2026-12-29T22:53:36Z', observedGeneration: 1, reason: Succeeded, status: 'False', type: Failed}
    - {lastTransitionTime: '2026-12-29T22:53:36Z', observedGeneration: 1, reason: Succeeded, status: 'True', type: Ready}
    - {lastTransitionTime: '2026-12-29T22:53:36Z', observedGeneration: 1, reason: Succeeded, status: 'False', type: Reconciling}
    - {lastTransitionTime: '2026-12-29T22:53:36Z', observedGeneration: 1, reason: Succeeded, status: 'False', type: Stalled}
    finishedAt: '2026-12-29T22:53:36.998443Z'
    nodeUID: ad43892b-fffa-4cd9-8cbf-3c43bf1b0407
    observedGeneration: 1
    phase: Succeeded
    startedAt: '2026-12-29T22:53:36.725536Z'
    steps:
    - action: healthy
      attempt: 1
      bootID: b5c3b366-88ce-42b9-9384-a128f9ff6c3b
      finishedAt: '2026-12-29T22:53:36.817503Z'
      startedAt: '2026-12-29T22:53:36.774138Z'
      state: Done
      step: {action: healthy, retryInterval: 0s, timeout: 10m}
      version: '2'
- apiVersion: vacate.dev/v1alpha1
  kind: Maintenance
  metadata:
    annotations: {vacate.dev/asked: 03c639b0ff2bcffc, vacate.dev/cause: rollout of version 2, vacate.dev/keep: 'true'}
    finalizers: [vacate.dev/give-back]
    labels: {vacate.dev/rule: os}
    name: os.b
    uid: fc64570a-fdbd-4876-be0c-e1abfbc6f390
  spec:
    afterSteps: Release
    cordon: OnAdmission
    drain: {backoff: 10s, delay: 0s, deleteEmptyDirData: false, disableEviction: false, enabled: true, force: false, gracePeriodSeconds: -1, keepOneReady: true, maxAttempts: 5, onFailure: Release, order: None, refuseWhileJobsRun: false, skipWaitForDeleteTimeoutSeconds: 0, surge: false, timeout: 10m, waitForJobs: false, waitForReplacements: false, waitForVolumes: false}
    exclusive: false
    nodeName: b
    priority: 0
    reason: rollout of version 2
    requestor: rule/os
    steps:
    - {action: healthy, expectReboot: false, needsDrain: true, retries: 0, retryInterval: 0s, timeout: 10m}
    suspend: false
    version: '2'
    waitForReplacement: true
  status:
    admittedAt: '2026-12-29T22:53:37.126727Z'
    conditions:
    - {lastTransitionTime: '2026-12-29T22:53:37Z', observedGeneration: 1, reason: Admitted, status: 'True', type: Admitted}
    - {lastTransitionTime: '2026-12-29T22:53:37Z', observedGeneration: 1, reason: Drained, status: 'True', type: Drained}
    - {lastTransitionTime: '2026-12-29T22:53:37Z', message: 'step healthy: it answered '''', not ''true''', observedGeneration: 1, reason: StepFailed, status: 'True', type: Failed}
    - {lastTransitionTime: '2026-12-29T22:53:37Z', observedGeneration: 1, reason: Failed, status: 'False', type: Ready}
    - {lastTransitionTime: '2026-12-29T22:53:37Z', observedGeneration: 1, reason: StepFailed, status: 'False', type: Reconciling}
    - {lastTransitionTime: '2026-12-29T22:53:37Z', message: 'step healthy: it answered '''', not ''true''', observedGeneration: 1, reason: StepFailed, status: 'True', type: Stalled}
    cordonedAt: '2026-12-29T22:53:37.126727Z'
    drained: 44136fa355b3
    failure: 'step healthy: it answered '''', not ''true'''
    failureReason: StepFailed
    finishedAt: '2026-12-29T22:53:37.268758Z'
    nodeUID: 88f61ed1-7352-4ab7-b8e3-dbdcdeab9776
    observedGeneration: 1
    phase: Failed
    startedAt: '2026-12-29T22:53:37.126727Z'
    steps:
    - action: healthy
      attempt: 1
      bootID: 48dd9ef4-c26d-46e8-b0b0-d810fdb1edcc
      failures: 1
      message: it answered '', not 'true'
      startedAt: '2026-12-29T22:53:37.212303Z'
      state: Failed
      step: {action: healthy, retryInterval: 0s, timeout: 10m}
      version: '2'
    waitingFor: '`vacate retry` or `vacate release`, after: step healthy: it answered '''', not ''true'''
- apiVersion: vacate.dev/v1alpha1
  kind: Maintenance
  metadata:
    annotations: {vacate.dev/asked: 03c639b0ff2bcffc, vacate.dev/cause: rollout of version 2, vacate.dev/keep: 'true', vacate.dev/suspended-by: '{"rule/os":"the rollout has halted"}'}
    labels: {vacate.dev/rule: os}
    name: os.c
    uid: b72c1613-7b07-46cb-83ce-480ff6d4dc8d
  spec:
    afterSteps: Release
    cordon: OnAdmission
    drain: {backoff: 10s, delay: 0s, deleteEmptyDirData: false, disableEviction: false, enabled: true, force: false, gracePeriodSeconds: -1, keepOneReady: true, maxAttempts: 5, onFailure: Release, order: None, refuseWhileJobsRun: false, skipWaitForDeleteTimeoutSeconds: 0, surge: false, timeout: 10m, waitForJobs: false, waitForReplacements: false, waitForVolumes: false}
    exclusive: false
    nodeName: c
    priority: 0
    reason: rollout of version 2
    requestor: rule/os
    steps:
    - {action: healthy, expectReboot: false, needsDrain: true, retries: 0, retryInterval: 0s, timeout: 10m}
    suspend: true
    version: '2'
    waitForReplacement: true
  status:
    conditions:
    - {lastTransitionTime: '2026-12-29T22:53:37Z', message: spec.suspend to be lifted, observedGeneration: 2, reason: Suspended, status: 'False', type: Admitted}
    - {lastTransitionTime: '2026-12-29T22:53:37Z', observedGeneration: 2, reason: Pending, status: 'False', type: Drained}
    - {lastTransitionTime: '2026-12-29T22:53:37Z', observedGeneration: 2, reason: Pending, status: 'False', type: Failed}
    - {lastTransitionTime: '2026-12-29T22:53:37Z', observedGeneration: 2, reason: Pending, status: 'False', type: Ready}
    - {lastTransitionTime: '2026-12-29T22:53:37Z', observedGeneration: 2, reason: Suspended, status: 'True', type: Reconciling}
    - {lastTransitionTime: '2026-12-29T22:53:37Z', observedGeneration: 2, reason: Pending, status: 'False', type: Stalled}
    nodeUID: 5396a362-260b-45af-bd8d-11962225fc11
    observedGeneration: 2
    phase: Pending
    steps:
    - {action: healthy, state: Waiting}
    waitingFor: spec.suspend to be lifted
- apiVersion: vacate.dev/v1alpha1
  kind: MaintenanceRule
  metadata: {name: os, uid: 4e6c886c-0678-48b8-bdd9-cef7857e5581}
  spec:
    dryRun: false
    maxNodes: 20%
    template:
      steps:
      - {action: healthy}
    trigger:
      rollout: {canary: 1, soak: 0s, version: '2'}
  status:
    active: 2
    conditions:
    - {lastTransitionTime: '2026-12-29T22:53:37Z', message: 'version 2 failed on b: step healthy: it answered '''', not ''true''. Set a new version, or run `vacate retry os.b`, or `vacate release os.b` to go on without that node', observedGeneration: 1, reason: Halted, status: 'False', type: Ready}
    lastAction: 'asked for c: rollout of version 2'
    lastActionTime: '2026-12-29T22:53:37Z'
    nodes: b, c
    rollout: {done: 1, failed: 1, total: 3, version: '2'}
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: vacate-ledger, namespace: vacate-system, uid: 08d5162a-9b36-4551-8b6f-374cb20d93b0}
  data: {ledger: '{"version":1,"places":{"fc64570a-fdbd-4876-be0c-e1abfbc6f390":{"name":"os.b","node":"b","nodeUid":"88f61ed1-7352-4ab7-b8e3-dbdcdeab9776","admitted":true,"attempts":0,"pools":["(default)"]}},"pools":{"(default)":{"lastStart":"2026-12-29T22:53:37.050088Z","lastReturn":"2026-12-29T22:53:36.991878Z"}},"passedOver":{}}', pools: '[{"name":"(default)","nodes":3,"limit":1,"held":1,"unavailable":1,"queued":0,"paused":false,"problem":""}]'}
