# Generated from the Python types by `python -m vacate.api.crds`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: maintenances.vacate.dev}
spec:
  group: vacate.dev
  scope: Cluster
  names:
    kind: Maintenance
    plural: maintenances
    singular: maintenance
    shortNames: [maint]
    categories: [vacate]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Node, type: string, jsonPath: .spec.nodeName}
    - {name: Phase, type: string, jsonPath: .status.phase}
    - {name: Requestor, type: string, jsonPath: .spec.requestor}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Priority, type: integer, jsonPath: .spec.priority, priority: 1}
    - {name: Reason, type: string, jsonPath: .spec.reason, priority: 1}
    - {name: Failure, type: string, jsonPath: .status.failure, priority: 1}
    - {name: Waiting For, type: string, jsonPath: .status.waitingFor}
    schema:
      openAPIV3Schema:
        description: A request to take one node out of service. Deleting it uncordons the node.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            description: What is asked for.
            type: object
            required: [nodeName]
            properties:
              requestor: {type: string, maxLength: 1024, description: Who asks. Recorded with the cordon.}
              reason: {type: string, maxLength: 1024, description: Why. Recorded with the cordon.}
              class:
                type: string
                enum: [Planned, Repair]
                description: 'Default: Repair for the requests of condition, alert and repair rules, otherwise Planned. A
                  pool can favour Repairs, and neither another node''s failure nor a pod postpones them.'
              version: {type: string, maxLength: 128, pattern: '^[A-Za-z0-9][-A-Za-z0-9._+]*$', description: 'Replaces {version}
                  in an action. Letters, digits and `. _ + -`.'}
              exclusive: {type: boolean, description: 'Wait for the node''s other Maintenances, unless they have failed, and
                  then keep others off the node.', default: false}
              priority: {type: integer, format: int64, description: Higher goes first., default: 0}
              cordon:
                type: string
                enum: [Immediately, OnAdmission]
                description: Immediately cordons while still queued.
                default: OnAdmission
              deadline: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                description: 'For a node that will go regardless, this long after creation. Skips the queue, and shortens
                  grace periods to fit. PDBs still hold. Needs allowDeadline.'}
              suspend: {type: boolean, description: Start no drain and no step; a drain in progress is abandoned., default: false}
              whileHeld:
                description: Put on the node with the cordon, and removed with it. Earlier values come back, unless someone
                  has changed them meanwhile. The selectors of pools and actions ignore these labels. A label that the node
                  has already changes only once there is a slot.
                type: object
                properties:
                  labels:
                    type: object
                    additionalProperties: {type: string}
                    description: Labels for the node.
                  annotations:
                    type: object
                    additionalProperties: {type: string, maxLength: 1024}
                    description: Annotations for the node.
                  taints:
                    type: array
                    items:
                      description: A taint for the node.
                      type: object
                      required: [key, effect]
                      properties:
                        key: {type: string, maxLength: 1024, description: Its key.}
                        value: {type: string, maxLength: 1024, description: Its value.}
                        effect:
                          type: string
                          enum: [NoExecute, NoSchedule, PreferNoSchedule]
                          description: NoExecute needs allowBudgetBypass.
                    maxItems: 16
                    description: Taints for the node.
              protectNode: {type: boolean, description: 'Mark the held node so that autoscalers and medik8s leave it alone.
                  Default: true.'}
              drain:
                description: How the node is emptied. DaemonSet pods are always left alone. So are the pods of steps. An eviction
                  that a webhook denies is always retried.
                type: object
                properties:
                  enabled: {type: boolean, description: 'False only cordons, and excludes resources, resourceClaims, waitFor
                      and waitForJobs.', default: true}
                  delay: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                    description: From the cordon to the first eviction., default: 0s}
                  force: {type: boolean, description: Evict pods that no controller would recreate., default: false}
                  deleteEmptyDirData: {type: boolean, description: Evict pods with emptyDir volumes., default: false}
                  podSelector: {type: string, maxLength: 1024, description: Remove only the pods with these labels.}
                  timeout: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                    description: For one attempt; 0 for none., default: 10m}
                  maxAttempts: {type: integer, format: int64, minimum: 0, maximum: 2147483647, description: Fail after this
                      many attempts; 0 for no limit., default: 5}
                  backoff: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                    description: 'After a failed attempt; doubles, up to 32 times this.', default: 10s}
                  onFailure:
                    type: string
                    enum: [Hold, Release]
                    description: After a failed attempt, uncordon the node and queue again, or keep it.
                    default: Release
                  gracePeriodSeconds: {type: integer, format: int64, description: For each pod to stop; negative for its own.,
                    default: -1}
                  maxGracePeriodSeconds: {type: integer, format: int64, minimum: 1, description: Caps each pod's grace period.}
                  skipWaitForDeleteTimeoutSeconds: {type: integer, format: int64, minimum: 0, maximum: 2147483647, description: Leave
                      a pod whose deletion is this long overdue; 0 to wait., default: 0}
                  surge: {type: boolean, description: 'Start a Deployment''s replacement first where it has no spare. Default:
                      where that works. True is as `vacate drain --surge`, and never falls back on an eviction.'}
                  waitForReplacements: {type: boolean, description: 'Move a workload with no PDB one pod at a time, and end
                      only when the replacements are Ready.', default: false}
                  keepOneReady: {type: boolean, description: 'With no PDB, keep one pod Ready, and move a StatefulSet''s pods
                      one at a time.', default: true}
                  order:
                    type: string
                    enum: [None, Priority]
                    description: 'Priority: system-critical pods last.'
                    default: None
                  last:
                    type: array
                    items: {type: string, maxLength: 1024}
                    description: Label selectors, each a later tier of pods.
                  waitFor:
                    type: array
                    items: {type: string, maxLength: 1024}
                    description: Label selectors of pods that are left to finish.
                  waitForJobs: {type: boolean, description: Let the pods of Jobs finish., default: false}
                  waitForVolumes: {type: boolean, description: 'End only when volumes are detached. Default: for up to 2m,
                      before a step. True waits until the timeout.'}
                  skip:
                    type: array
                    items: {type: string, maxLength: 1024}
                    description: Label selectors of pods that stay.
                  skipAnnotated:
                    type: array
                    items: {type: string, maxLength: 1024}
                    description: Pods with such a KEY or KEY=VALUE stay.
                  skipKinds:
                    type: array
                    items:
                      type: string
                      enum: [EmptyDir, StatefulSet, Unmanaged]
                    description: Kinds of pod that stay.
                  resources:
                    type: array
                    items: {type: string, maxLength: 1024}
                    description: Drain only pods that request such a resource; * is a wildcard.
                  resourceClaims:
                    type: array
                    items: {type: string, maxLength: 1024}
                    description: Drain only pods with a ResourceClaim, or template, of such a name.
                  refuseWhileJobsRun: {type: boolean, description: 'An attempt fails, before the cordon, while a Job''s pod
                      runs here.', default: false}
                  evictionRetries: {type: integer, format: int64, minimum: 0, maximum: 2147483647, description: An attempt
                      fails after this many retries of a refused eviction.}
                  evictionInterval: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                    description: Between those retries.}
                  disableEviction: {type: boolean, description: Delete pods. Needs allowBudgetBypass., default: false}
                  deleteAfter: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                    description: Delete a pod still refused after this long. Needs allowBudgetBypass.}
                  protectedNamespaces:
                    type: object
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties: {type: string}
                        description: Labels that must all be there.
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required: [key, operator]
                          properties:
                            key: {description: A label's key., type: string, minLength: 1}
                            operator:
                              description: How the label relates to the values.
                              type: string
                              enum: [In, NotIn, Exists, DoesNotExist]
                            values:
                              description: For In and NotIn only.
                              type: array
                              items: {type: string}
                        description: Terms that must all hold.
                    description: Outside these, a pod whose eviction is refused is deleted. Needs allowBudgetBypass.
                default: {}
              steps:
                type: array
                items:
                  description: Work done on the node while it is held.
                  type: object
                  required: [action]
                  properties:
                    action: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: 'An action
                        in the controller''s configuration, restart-daemonset-pod or out-of-service.'}
                    daemonSet:
                      description: The DaemonSet whose pod `restart-daemonset-pod` restarts.
                      type: object
                      required: [namespace, name]
                      properties:
                        namespace: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: Its
                            namespace.}
                        name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: Its
                            name.}
                    needsDrain: {type: boolean, description: 'Drain before this step, and confirm that with the API server.
                        The node is cordoned either way.', default: true}
                    expectReboot: {type: boolean, description: 'The step ends when the node is Ready with a new boot ID. A
                        failure that the reboot may have caused, such as ssh''s status 255 or a timeout, is ignored if the
                        node does reboot.', default: false}
                    timeout: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                      description: 'For one try, a reboot included; 0 for none.', default: 10m}
                    retries: {type: integer, format: int64, minimum: 0, maximum: 2147483647, description: Further tries after
                        a failure., default: 0}
                    retryInterval: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                      description: Between two tries., default: 0s}
                    until:
                      description: A health check. If it passes, later steps are skipped; if not, the next step runs. If the
                        check of the last step does not pass, the Maintenance fails.
                      type: object
                      required: [action]
                      properties:
                        action: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: An
                            action in the controller's configuration.}
                        within: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                          description: How long to keep checking., default: 5m}
                        interval: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                          description: Between two checks., default: 5s}
                        timeout: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                          description: For one check., default: 30s}
                maxItems: 32
                description: Run in order. With none, the node stays drained until this object is deleted.
              expectChanges:
                type: array
                items: {type: string, maxLength: 1024}
                description: 'What the steps change on purpose: a condition''s type, a taint''s key, a resource, or a DaemonSet,
                  static pod or workload as NAME or NAMESPACE/NAME.'
              waitForRecovery: {type: boolean, description: 'Keep the slot until the evicted pods are replaced. Default: true,
                  but for a Repair.'}
              canary: {type: integer, format: int64, minimum: 0, maximum: 2147483647, description: 'How many nodes may have
                  these steps until one has succeeded; 0 for any. Default: 1. Not for a Repair.'}
              onSuccess: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: 'An action
                  to run once the steps have succeeded. It is one more step, so its failure fails the Maintenance. To tell
                  people, use notifications.'}
              afterSteps:
                type: string
                enum: [Hold, Release, Remove]
                description: Release the node, keep it until this object is deleted, or wait for the Node's deletion.
                default: Release
              waitForReplacement: {type: boolean, description: 'With Remove: succeed only once a new node is available in
                  its pools.', default: true}
              nodeName:
                type: string
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                description: The node. Immutable.
                x-kubernetes-validations:
                - {rule: self == oldSelf, message: 'nodeName is immutable: create another Maintenance'}
          status:
            description: Written by the controller.
            type: object
            properties:
              phase:
                type: string
                enum: [Drained, Draining, Failed, Pending, Restoring, Succeeded, Working]
                description: 'Absent until the controller has seen it.

                  Pending: queued, or backing off after a failed attempt.

                  Draining: its pods are being evicted.

                  Working: a step or its health check runs.

                  Drained: held until it is deleted.

                  Restoring: waiting, within the last step''s timeout, for the node to be back, and as long again for its
                  pods to recover.

                  Succeeded: uncordoned; later edits are ignored, and it is deleted after expireAfter.

                  Failed: it never expires.'
              observedGeneration: {type: integer, format: int64, description: The generation of the spec that this is about.}
              waitingFor: {type: string, description: 'What it waits for, in one sentence.'}
              conditions:
                type: array
                items:
                  description: One aspect of the state.
                  type: object
                  required: [type, status, reason]
                  properties:
                    type: {type: string}
                    status:
                      type: string
                      enum: ['False', 'True']
                    reason: {type: string}
                    message: {type: string}
                    observedGeneration: {type: integer, format: int64}
                    lastTransitionTime: {type: string, format: date-time}
                description: 'Admitted: it has a slot; while it is Pending, the reason says why not.

                  Drained: the node was drained and is still held.

                  Failed: the reason is the failure''s.

                  Ready: it is held or has succeeded.

                  Reconciling: it is in progress; the reason is a code for waitingFor.

                  Stalled: it needs a person, since it has failed, is invalid or waits behind a failure.'
              nodeUID: {type: string, description: Tells the node from a successor of the same name.}
              machine:
                description: The machine that was admitted. Steps get these values even after its Node has gone.
                type: object
                properties:
                  address: {type: string, description: 'As in {address}.'}
                  providerID: {type: string, description: 'As in {provider-id}.'}
                  labels:
                    type: object
                    additionalProperties: {type: string}
                    description: Its Node's, by which pools and actions select it.
              hasWaited: {type: boolean, description: A Repair that could not be admitted at once.}
              recurring: {type: string, description: Why its rule does not repair this machine again.}
              admittedAt: {type: string, format: date-time, description: Set while it has a place in its pools.}
              cordonedAt: {type: string, format: date-time, description: Set while it holds the cordon.}
              drained: {type: string, description: A digest of the drain options with which the node was emptied.}
              podsLeft:
                type: array
                items: {type: string}
                description: Up to 20 pods that run on the drained node, other than DaemonSet and static pods.
              podsEvicted: {type: integer, format: int64, description: How many pods its drains have removed.}
              lostWork:
                type: array
                items:
                  description: The running time of pods that were evicted, and start again from nothing.
                  type: object
                  required: [object, outcome]
                  properties:
                    object: {type: string, description: 'Their Job, gang or other owner, as KIND/NAMESPACE/NAME.'}
                    outcome:
                      type: string
                      enum: [Evicted, Failed, Restarted]
                      description: 'Evicted: its owner decides what follows.'
                    pods: {type: integer, format: int64, description: A gang's pod counts for the whole gang.}
                    podSeconds: {type: integer, format: int64, description: 'How long they had run, added up.'}
                    deviceSeconds: {type: integer, format: int64, description: 'That, times each pod''s GPUs and other devices.'}
                    newest: {type: string, format: date-time, description: When the newest of them had been created.}
                description: What that has cost, the worst first.
              noticedAt: {type: string, format: date-time, description: When the node's pods were given notice.}
              daemonSets:
                type: array
                items: {type: string}
                description: The DaemonSets whose pod on the node was Ready before the first step.
              baseline:
                description: The node just before the work. It is back when none of this is worse.
                type: object
                properties:
                  conditions:
                    type: object
                    additionalProperties: {type: string}
                    description: The status of each.
                  taints:
                    type: array
                    items: {type: string}
                    description: Those that keep pods off, as KEY:EFFECT.
                  allocatable:
                    type: object
                    additionalProperties: {type: string}
                    description: What it offered.
                  staticPods:
                    type: array
                    items: {type: string}
                    description: Those that were Ready, without the node's name.
              moved:
                type: array
                items:
                  description: The Ready pods of one workload that the drain takes off the node.
                  type: object
                  required: [workload, uids]
                  properties:
                    workload:
                      type: array
                      items: {type: string}
                      description: Its namespace, API version, kind and name.
                    uids:
                      type: array
                      items: {type: string}
                      description: Of those pods.
                    ready: {type: integer, format: int64, description: How many Ready pods it had.}
                    newest: {type: string, format: date-time, description: When its newest pod had been created.}
                    newestUids:
                      type: array
                      items: {type: string}
                      description: The start of the UID of each such Ready pod.
                description: What must recover before the slot is freed.
              workloads:
                description: The controllers of the node's pods before its drain, as short digests.
                type: object
                properties:
                  ready: {type: string, description: One for each that had a Ready pod there.}
                  unready: {type: string, description: One for each pod that was not Ready.}
              drainedAt: {type: string, format: date-time, description: When its latest drain ended.}
              recoveringSince: {type: string, format: date-time, description: 'When the node was back, and was released.'}
              beingRemoved: {type: boolean, description: 'The node was last seen Ready, and being deleted or tainted for removal.'}
              newestNodes:
                description: 'With afterSteps: Remove, the newest nodes at admission. Only a newer one is a replacement.'
                type: object
                properties:
                  created: {type: string, format: date-time, description: When they were created.}
                  uids:
                    type: array
                    items: {type: string}
                    description: The start of the UID of each.
              replacement: {type: string, description: The UID of the Node that has replaced it.}
              attempts: {type: integer, format: int64, description: Attempts to drain that failed or were put off.}
              requeues: {type: integer, format: int64, description: 'Those that were put off, which do not count against maxAttempts.'}
              nextRetry: {type: string, format: date-time, description: When the drain or step is tried again.}
              expectedStart: {type: string, format: date-time, description: Set when only time keeps it queued.}
              steps:
                type: array
                items:
                  description: How far one step has got.
                  type: object
                  required: [action, state]
                  properties:
                    action: {type: string}
                    state:
                      type: string
                      enum: [Checking, Done, Failed, Rebooting, Running, Skipped, Waiting]
                    attempt: {type: integer, format: int64, description: Counts every try; part of the idempotency key.}
                    failures: {type: integer, format: int64, description: Failed tries since the last `vacate retry`.}
                    startedAt: {type: string, format: date-time, description: 'Of this try, or of the health check.'}
                    bootID: {type: string}
                    oldPods:
                      type: array
                      items: {type: string}
                      description: UIDs of the pods that this try restarts.
                    message: {type: string}
                    step:
                      description: 'While a try is in progress: the step as it was at its start.'
                      type: object
                      required: [action]
                      properties:
                        action: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: 'An
                            action in the controller''s configuration, restart-daemonset-pod or out-of-service.'}
                        daemonSet:
                          description: The DaemonSet whose pod `restart-daemonset-pod` restarts.
                          type: object
                          required: [namespace, name]
                          properties:
                            namespace: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: Its
                                namespace.}
                            name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: Its
                                name.}
                        needsDrain: {type: boolean, description: 'Drain before this step, and confirm that with the API server.
                            The node is cordoned either way.'}
                        expectReboot: {type: boolean, description: 'The step ends when the node is Ready with a new boot ID.
                            A failure that the reboot may have caused, such as ssh''s status 255 or a timeout, is ignored
                            if the node does reboot.'}
                        timeout: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                          description: 'For one try, a reboot included; 0 for none.'}
                        retries: {type: integer, format: int64, minimum: 0, maximum: 2147483647, description: Further tries
                            after a failure.}
                        retryInterval: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                          description: Between two tries.}
                        until:
                          description: A health check. If it passes, later steps are skipped; if not, the next step runs.
                            If the check of the last step does not pass, the Maintenance fails.
                          type: object
                          required: [action]
                          properties:
                            action: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: An
                                action in the controller's configuration.}
                            within: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                              description: How long to keep checking.}
                            interval: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                              description: Between two checks.}
                            timeout: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                              description: For one check.}
                    finishedAt: {type: string, format: date-time, description: When it was done.}
                    version: {type: string, description: spec.version at the start of the latest try.}
                description: Each step, then onSuccess.
              failureReason: {type: string, description: 'A code for the latest failure.

                  CordonFailed, DrainFailed: maxAttempts attempts failed. A write that a policy or an unreachable webhook
                  refuses counts as an attempt.

                  StepFailed, Unhealthy: a step failed retries + 1 times, or the last health check did not pass.

                  NotBack, NotRemoved, NotRecovered: the node was not back, or not deleted and replaced, or its pods had not
                  recovered, in time. If that or a late reboot happens afterwards, the Maintenance continues by itself.

                  Unproved: no pod ran in time on a node that has had these steps. The node stays drained, and continues by
                  itself if one does.

                  KubeletAlive: a rule was about to fence a node whose kubelet still renews its Lease.

                  Recurring: its rule has repaired this machine too often.

                  RollStopped: it holds a slot for a roll that has stopped with the node unfinished.

                  Uncordoned, NodeGone: someone else uncordoned or deleted the node.'}
              failure: {type: string, description: 'The latest failure, in words.'}
              observedRetry: {type: string, description: The vacate.dev/retry annotation last acted on.}
              startedAt: {type: string, format: date-time, description: When it was first admitted.}
              finishedAt: {type: string, format: date-time, description: When it succeeded or failed.}
            default: {observedGeneration: -1}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: maintenancepools.vacate.dev}
spec:
  group: vacate.dev
  scope: Cluster
  names:
    kind: MaintenancePool
    plural: maintenancepools
    singular: maintenancepool
    shortNames: [mpool]
    categories: [vacate]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Nodes, type: integer, jsonPath: .status.nodes}
    - {name: Limit, type: integer, jsonPath: .status.limit}
    - {name: Held, type: integer, jsonPath: .status.held}
    - {name: Unavailable, type: integer, jsonPath: .status.unavailable}
    - {name: Queued, type: integer, jsonPath: .status.queued}
    - {name: Paused, type: boolean, jsonPath: .spec.paused}
    - {name: Valid, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].status'}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: Limits how many of some nodes are out of service, how often and when. A node must fit in all its pools.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            description: The limits.
            type: object
            required: [maxUnavailable]
            properties:
              nodeSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties: {type: string}
                    description: Labels that must all be there.
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      required: [key, operator]
                      properties:
                        key: {description: A label's key., type: string, minLength: 1}
                        operator:
                          description: How the label relates to the values.
                          type: string
                          enum: [In, NotIn, Exists, DoesNotExist]
                        values:
                          description: For In and NotIn only.
                          type: array
                          items: {type: string}
                    description: Terms that must all hold.
                description: Its nodes; empty for all.
              maxUnavailable:
                x-kubernetes-int-or-string: true
                anyOf:
                - {type: integer}
                - {type: string}
                minimum: 0
                maximum: 2147483647
                pattern: ^(100|[1-9][0-9]?)%$
                description: A number, or a percentage, which rounds down but not below 1.
              paused: {type: boolean, description: 'Admit nothing, and start no first step. Steps that have begun go on. `vacate
                  pause` sets it.', default: false}
              topologyKey: {type: string, maxLength: 1024, description: 'One zone or rack at a time: the nodes held together
                  share one value of this label. Planned work finishes a zone before the next, unless none there can start
                  or the next has a higher priority.'}
              minInterval: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                description: From one start to the next. A failed attempt counts as a start., default: 0s}
              cooldown: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                description: From a node's return to the next start., default: 0s}
              gate: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: 'An action, such
                  as a Prometheus query, that must pass before each start. It runs for the next node in line, with a limit
                  of 60 s, and again 5 s after a failure.'}
              windows:
                type: array
                items:
                  description: A recurring time in which work may start. When the clocks change, a time that comes twice opens
                    once, and one that is skipped opens at the change.
                  type: object
                  required: [schedule, duration]
                  properties:
                    schedule: {type: string, maxLength: 1024, description: 'When it opens, as five cron fields.'}
                    duration: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                      description: How long it stays open.}
                    timeZone: {type: string, maxLength: 1024, description: 'An IANA name, such as Europe/Berlin.', default: UTC}
                description: Work starts only within one of these.
              freezes:
                type: array
                items:
                  description: A time in which no work starts, whatever the windows say.
                  type: object
                  required: [from, until]
                  properties:
                    from: {type: string, format: date-time, description: When it begins.}
                    until: {type: string, format: date-time, description: When it ends.}
                maxItems: 256
                description: No work starts within any of these.
              notice: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$', description: 'The
                  least time from telling a node''s pods to cordoning it. It runs in the queue, without a slot. The longest
                  of a node''s pools applies.'}
              postponeLimit: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                description: 'How long pods may postpone a node, from the Maintenance''s creation. The shortest of a node''s
                  pools applies. Default: no limit.'}
              repairs:
                description: What Maintenances of the class Repair may do that Planned ones may not. They never bypass maxUnavailable
                  or a pause.
                type: object
                properties:
                  bypass:
                    type: array
                    items:
                      type: string
                      enum: [Gate, Pacing, Windows]
                    description: What a Repair does not wait for. Windows covers freezes; Pacing is minInterval and cooldown.
                  reserve: {type: integer, format: int64, minimum: 0, maximum: 2147483647, description: Slots within maxUnavailable
                      that Planned work may not take. It keeps at least one., default: 0}
          status:
            description: Written by the controller.
            type: object
            properties:
              nodes: {type: integer, format: int64, description: How many nodes it selects.}
              limit: {type: integer, format: int64, description: maxUnavailable as a number.}
              held: {type: integer, format: int64, description: Nodes admitted and not yet released.}
              unavailable: {type: integer, format: int64, description: 'Held, cordoned and unhealthy nodes together.'}
              queued: {type: integer, format: int64, description: Maintenances waiting for a slot.}
              conditions:
                type: array
                items:
                  description: One aspect of the state.
                  type: object
                  required: [type, status, reason]
                  properties:
                    type: {type: string}
                    status:
                      type: string
                      enum: ['False', 'True']
                    reason: {type: string}
                    message: {type: string}
                    observedGeneration: {type: integer, format: int64}
                    lastTransitionTime: {type: string, format: date-time}
                description: Valid and Stalled.
              observedGeneration: {type: integer, format: int64, description: The generation of the spec that this is about.}
            default: {observedGeneration: -1}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: maintenancerules.vacate.dev}
spec:
  group: vacate.dev
  scope: Cluster
  names:
    kind: MaintenanceRule
    plural: maintenancerules
    singular: maintenancerule
    shortNames: [mrule]
    categories: [vacate]
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Active, type: integer, jsonPath: .status.active}
    - {name: Dry Run, type: boolean, jsonPath: .spec.dryRun}
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    - {name: Done, type: integer, jsonPath: .status.rollout.done}
    - {name: Total, type: integer, jsonPath: .status.rollout.total}
    - {name: Failed, type: integer, jsonPath: .status.rollout.failed}
    - {name: Nodes, type: string, jsonPath: .status.nodes, priority: 1}
    - {name: Last Action, type: string, jsonPath: .status.lastAction}
    schema:
      openAPIV3Schema:
        description: Turns a signal about a node into a Maintenance. Deleting it does not release a node under work.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata: {type: object}
          spec:
            description: The signal, and the work that it asks for.
            type: object
            required: [trigger]
            properties:
              nodeSelector:
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties: {type: string}
                    description: Labels that must all be there.
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      required: [key, operator]
                      properties:
                        key: {description: A label's key., type: string, minLength: 1}
                        operator:
                          description: How the label relates to the values.
                          type: string
                          enum: [In, NotIn, Exists, DoesNotExist]
                        values:
                          description: For In and NotIn only.
                          type: array
                          items: {type: string}
                    description: Terms that must all hold.
                description: The nodes it may ask for; empty for all.
              trigger:
                description: The signal. Set exactly one.
                type: object
                properties:
                  condition:
                    description: Asks for a node while one of its conditions has a status.
                    type: object
                    required: [type]
                    properties:
                      type: {type: string, minLength: 1, maxLength: 316, description: Such as KernelDeadlock or Ready.}
                      status:
                        type: string
                        enum: ['False', 'True', Unknown]
                        description: The status that calls for maintenance.
                        default: 'True'
                      for: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                        description: 'How long it must have had that status, by its lastTransitionTime.', default: 0s}
                      or:
                        type: array
                        items:
                          description: A state of one node condition.
                          type: object
                          required: [type]
                          properties:
                            type: {type: string, minLength: 1, maxLength: 316, description: Such as KernelDeadlock or Ready.}
                            status:
                              type: string
                              enum: ['False', 'True', Unknown]
                              description: The status that calls for maintenance.
                              default: 'True'
                            for: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                              description: 'How long it must have had that status, by its lastTransitionTime.', default: 0s}
                        maxItems: 64
                        description: Further conditions. Any one fires, and all must clear.
                      clearFor: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                        description: 'How long a condition must stay clear; Unknown is not clear. Default: its `for`, at least
                          1m.'}
                      whenCleared:
                        type: string
                        enum: [Hold, Release]
                        description: Hold keeps a node whose drain has begun, or one that is only cordoned, until you release
                          it.
                        default: Release
                  alert:
                    description: Asks for the node that an alert or CloudEvent names.
                    type: object
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties: {type: string, maxLength: 1024}
                        description: Labels that the alert must have. With none, every alert matches.
                      nodeLabel: {type: string, minLength: 1, maxLength: 316, description: 'The alert''s label with the node''s
                          name, its address (with or without :port), or its provider ID (whole, or the last part). A value
                          that fits two nodes is refused. A new node''s address may stay unknown for 30 s.', default: instance}
                      clusterLabel: {type: string, maxLength: 1024, description: 'The alert''s label that names a cluster
                          under --clusters-dir. If this is empty, every alert is for this cluster.', default: cluster_name}
                      whenResolved:
                        type: string
                        enum: [Hold, Release]
                        description: Release the node once its alerts are resolved, or keep it. Either way, a request whose
                          first step has yet to start ends then. Needs Alertmanager's send_resolved.
                        default: Hold
                  sriov:
                    description: Drains nodes for the SR-IOV network operator's config daemon, in place of that operator's
                      drain controller. The template takes no steps, onSuccess, deadline, early cordon or disabled drain.
                    type: object
                    required: [namespace]
                    properties:
                      namespace: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: 'The
                          operator''s namespace, which holds its node states and pools. A node with no SriovNetworkNodeState
                          there is ignored.'}
                      resourcePrefix: {type: string, maxLength: 253, pattern: '^[a-z0-9][-a-zA-Z0-9._/]*$', description: The
                          operator's RESOURCE_PREFIX. Drain_Required evicts only pods that request such a resource. The template's
                          drain.resources and resourceClaims add to it., default: openshift.io}
                      unmarkedNodes: {type: boolean, description: Also act on nodes not marked use-external-drainer. The operator's
                          own drainer must be off., default: false}
                  daemonSetUpdate:
                    description: 'Rolls out an OnDelete DaemonSet: drains each node whose pod is out of date, then restarts
                      that pod. The template takes no steps and no deadline. Edits to its drain, suspend and priority reach
                      existing Maintenances.'
                    type: object
                    required: [namespace]
                    properties:
                      namespace: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: The
                          DaemonSet's namespace.}
                      name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: The DaemonSet's
                          name. Set this or selector.}
                      selector:
                        type: object
                        properties:
                          matchLabels:
                            type: object
                            additionalProperties: {type: string}
                            description: Labels that must all be there.
                          matchExpressions:
                            type: array
                            items:
                              type: object
                              required: [key, operator]
                              properties:
                                key: {description: A label's key., type: string, minLength: 1}
                                operator:
                                  description: How the label relates to the values.
                                  type: string
                                  enum: [In, NotIn, Exists, DoesNotExist]
                                values:
                                  description: For In and NotIn only.
                                  type: array
                                  items: {type: string}
                            description: Terms that must all hold.
                        description: The labels of the DaemonSets, such as one for each kernel. One on each node.
                      driver: {type: string, maxLength: 32, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$', description: 'Such
                          as gpu or ofed: publish nvidia.com/DRIVER-driver-upgrade-state and obey the skip labels.'}
                      publishState: {type: boolean, description: 'Write the driver''s state label. If an operator removes
                          it twice, writing pauses for 10 minutes.', default: true}
                      readyTimeout: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                        description: 'For the new pod to become Ready; after it, the rollout halts. 0 for none. Allow for
                          its init container: an uncordon by it is undone until then, and later counts as a person''s.', default: 10m}
                      validation:
                        description: A check that must pass once the new pod is Ready, or the rollout halts.
                        type: object
                        required: [action]
                        properties:
                          action: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: An
                              action in the controller's configuration.}
                          within: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                            description: How long to keep checking., default: 5m}
                          interval: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                            description: Between two checks., default: 5s}
                          timeout: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                            description: For one check., default: 30s}
                  repair:
                    description: Fires on `vacate repair add`. The rule's nodeSelector is the machine type, and its template
                      the procedure.
                    type: object
                    required: [operation]
                    properties:
                      operation: {type: string, maxLength: 63, pattern: '^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$', description: 'The
                          kind of repair, as given to `vacate repair add`.'}
                      enabled: {type: boolean, description: False abandons drains and starts no step; a running one goes on.
                          Set by `vacate repair enable` and `disable`., default: true}
                  rollout:
                    description: 'Takes every selected node through the template, once for each version. It halts at the first
                      failure. The template may not have canary, deadline, `cordon: Immediately` or `afterSteps: Remove`.
                      With `afterSteps: Hold`, a node is done when its steps are.'
                    type: object
                    required: [version]
                    properties:
                      version: {type: string, maxLength: 128, pattern: '^[A-Za-z0-9][-A-Za-z0-9._+]*$', description: 'A new
                          value starts a rollout. It replaces {version} in an action. Quote it in YAML.'}
                      canary: {type: integer, format: int64, minimum: 0, maximum: 2147483647, description: 'How many nodes
                          must succeed before the others start. First the workers'' canaries go, then the control plane''s.',
                        default: 1}
                      soak: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                        description: How long the others wait after that., default: 0s}
                      versionFrom:
                        description: Where a node shows what it runs. One that shows the rollout's version needs no work.
                          Set exactly one. The version must show as a whole word. Such a node is no canary.
                        type: object
                        properties:
                          label: {type: string, minLength: 1, maxLength: 316, description: The key of a label.}
                          nodeInfo:
                            type: string
                            enum: [containerRuntimeVersion, kernelVersion, kubeletVersion, osImage]
                            description: A field of status.nodeInfo.
                  node:
                    description: Asks for a node once, until the signal has cleared. Set exactly one.
                    type: object
                    properties:
                      label: {type: string, minLength: 1, maxLength: 1024, description: 'KEY, KEY=VALUE, or any other label
                          selector.'}
                      annotation: {type: string, minLength: 1, maxLength: 1024, description: KEY or KEY=VALUE.}
                      olderThan: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                        description: 'The age of the Node, such as 30d.'}
                x-kubernetes-validations:
                - {rule: '(has(self.condition) ? 1 : 0) + (has(self.alert) ? 1 : 0) + (has(self.sriov) ? 1 : 0) + (has(self.daemonSetUpdate)
                    ? 1 : 0) + (has(self.repair) ? 1 : 0) + (has(self.rollout) ? 1 : 0) + (has(self.node) ? 1 : 0) == 1',
                  message: 'set exactly one of condition, alert, sriov, daemonSetUpdate, repair, rollout, node'}
              maxNodes:
                x-kubernetes-int-or-string: true
                anyOf:
                - {type: integer}
                - {type: string}
                minimum: 1
                maximum: 2147483647
                pattern: ^(100|[1-9][0-9]?)%$
                description: 'A circuit breaker for conditions and alerts: if more nodes than this have the signal, the rule
                  stops. Nodes that are fenced, or that other work has taken down, do not count. A percentage is of the selected
                  nodes, and rounds down but not below 1.'
                default: 20%
              dryRun: {type: boolean, description: 'Only say what it would ask for, in node Events and status.wouldRequest.
                  Requests that have started no step are withdrawn.', default: false}
              repeats:
                description: 'How often steps may run on one machine. After that its node is drained and kept. Default: on,
                  for Repairs.'
                type: object
                properties:
                  limit: {type: integer, format: int64, minimum: 0, maximum: 2147483647, description: How many times; 0 for
                      no limit., default: 3}
                  within: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                    description: In this much time., default: 24h}
              template:
                description: 'A Maintenance''s spec without its node: a rule''s template. An edit applies to later Maintenances.'
                type: object
                properties:
                  requestor: {type: string, maxLength: 1024, description: Who asks. Recorded with the cordon.}
                  reason: {type: string, maxLength: 1024, description: Why. Recorded with the cordon.}
                  class:
                    type: string
                    enum: [Planned, Repair]
                    description: 'Default: Repair for the requests of condition, alert and repair rules, otherwise Planned.
                      A pool can favour Repairs, and neither another node''s failure nor a pod postpones them.'
                  version: {type: string, maxLength: 128, pattern: '^[A-Za-z0-9][-A-Za-z0-9._+]*$', description: 'Replaces
                      {version} in an action. Letters, digits and `. _ + -`.'}
                  exclusive: {type: boolean, description: 'Wait for the node''s other Maintenances, unless they have failed,
                      and then keep others off the node.'}
                  priority: {type: integer, format: int64, description: Higher goes first.}
                  cordon:
                    type: string
                    enum: [Immediately, OnAdmission]
                    description: Immediately cordons while still queued.
                  deadline: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                    description: 'For a node that will go regardless, this long after creation. Skips the queue, and shortens
                      grace periods to fit. PDBs still hold. Needs allowDeadline.'}
                  suspend: {type: boolean, description: Start no drain and no step; a drain in progress is abandoned.}
                  whileHeld:
                    description: Put on the node with the cordon, and removed with it. Earlier values come back, unless someone
                      has changed them meanwhile. The selectors of pools and actions ignore these labels. A label that the
                      node has already changes only once there is a slot.
                    type: object
                    properties:
                      labels:
                        type: object
                        additionalProperties: {type: string}
                        description: Labels for the node.
                      annotations:
                        type: object
                        additionalProperties: {type: string, maxLength: 1024}
                        description: Annotations for the node.
                      taints:
                        type: array
                        items:
                          description: A taint for the node.
                          type: object
                          required: [key, effect]
                          properties:
                            key: {type: string, maxLength: 1024, description: Its key.}
                            value: {type: string, maxLength: 1024, description: Its value.}
                            effect:
                              type: string
                              enum: [NoExecute, NoSchedule, PreferNoSchedule]
                              description: NoExecute needs allowBudgetBypass.
                        maxItems: 16
                        description: Taints for the node.
                  protectNode: {type: boolean, description: 'Mark the held node so that autoscalers and medik8s leave it alone.
                      Default: true.'}
                  drain:
                    description: How the node is emptied. DaemonSet pods are always left alone. So are the pods of steps.
                      An eviction that a webhook denies is always retried.
                    type: object
                    properties:
                      enabled: {type: boolean, description: 'False only cordons, and excludes resources, resourceClaims, waitFor
                          and waitForJobs.'}
                      delay: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                        description: From the cordon to the first eviction.}
                      force: {type: boolean, description: Evict pods that no controller would recreate.}
                      deleteEmptyDirData: {type: boolean, description: Evict pods with emptyDir volumes.}
                      podSelector: {type: string, maxLength: 1024, description: Remove only the pods with these labels.}
                      timeout: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                        description: For one attempt; 0 for none.}
                      maxAttempts: {type: integer, format: int64, minimum: 0, maximum: 2147483647, description: Fail after
                          this many attempts; 0 for no limit.}
                      backoff: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                        description: 'After a failed attempt; doubles, up to 32 times this.'}
                      onFailure:
                        type: string
                        enum: [Hold, Release]
                        description: After a failed attempt, uncordon the node and queue again, or keep it.
                      gracePeriodSeconds: {type: integer, format: int64, description: For each pod to stop; negative for its
                          own.}
                      maxGracePeriodSeconds: {type: integer, format: int64, minimum: 1, description: Caps each pod's grace
                          period.}
                      skipWaitForDeleteTimeoutSeconds: {type: integer, format: int64, minimum: 0, maximum: 2147483647, description: Leave
                          a pod whose deletion is this long overdue; 0 to wait.}
                      surge: {type: boolean, description: 'Start a Deployment''s replacement first where it has no spare.
                          Default: where that works. True is as `vacate drain --surge`, and never falls back on an eviction.'}
                      waitForReplacements: {type: boolean, description: 'Move a workload with no PDB one pod at a time, and
                          end only when the replacements are Ready.'}
                      keepOneReady: {type: boolean, description: 'With no PDB, keep one pod Ready, and move a StatefulSet''s
                          pods one at a time.'}
                      order:
                        type: string
                        enum: [None, Priority]
                        description: 'Priority: system-critical pods last.'
                      last:
                        type: array
                        items: {type: string, maxLength: 1024}
                        description: Label selectors, each a later tier of pods.
                      waitFor:
                        type: array
                        items: {type: string, maxLength: 1024}
                        description: Label selectors of pods that are left to finish.
                      waitForJobs: {type: boolean, description: Let the pods of Jobs finish.}
                      waitForVolumes: {type: boolean, description: 'End only when volumes are detached. Default: for up to
                          2m, before a step. True waits until the timeout.'}
                      skip:
                        type: array
                        items: {type: string, maxLength: 1024}
                        description: Label selectors of pods that stay.
                      skipAnnotated:
                        type: array
                        items: {type: string, maxLength: 1024}
                        description: Pods with such a KEY or KEY=VALUE stay.
                      skipKinds:
                        type: array
                        items:
                          type: string
                          enum: [EmptyDir, StatefulSet, Unmanaged]
                        description: Kinds of pod that stay.
                      resources:
                        type: array
                        items: {type: string, maxLength: 1024}
                        description: Drain only pods that request such a resource; * is a wildcard.
                      resourceClaims:
                        type: array
                        items: {type: string, maxLength: 1024}
                        description: Drain only pods with a ResourceClaim, or template, of such a name.
                      refuseWhileJobsRun: {type: boolean, description: 'An attempt fails, before the cordon, while a Job''s
                          pod runs here.'}
                      evictionRetries: {type: integer, format: int64, minimum: 0, maximum: 2147483647, description: An attempt
                          fails after this many retries of a refused eviction.}
                      evictionInterval: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                        description: Between those retries.}
                      disableEviction: {type: boolean, description: Delete pods. Needs allowBudgetBypass.}
                      deleteAfter: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                        description: Delete a pod still refused after this long. Needs allowBudgetBypass.}
                      protectedNamespaces:
                        type: object
                        properties:
                          matchLabels:
                            type: object
                            additionalProperties: {type: string}
                            description: Labels that must all be there.
                          matchExpressions:
                            type: array
                            items:
                              type: object
                              required: [key, operator]
                              properties:
                                key: {description: A label's key., type: string, minLength: 1}
                                operator:
                                  description: How the label relates to the values.
                                  type: string
                                  enum: [In, NotIn, Exists, DoesNotExist]
                                values:
                                  description: For In and NotIn only.
                                  type: array
                                  items: {type: string}
                            description: Terms that must all hold.
                        description: Outside these, a pod whose eviction is refused is deleted. Needs allowBudgetBypass.
                  steps:
                    type: array
                    items:
                      description: Work done on the node while it is held.
                      type: object
                      required: [action]
                      properties:
                        action: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: 'An
                            action in the controller''s configuration, restart-daemonset-pod or out-of-service.'}
                        daemonSet:
                          description: The DaemonSet whose pod `restart-daemonset-pod` restarts.
                          type: object
                          required: [namespace, name]
                          properties:
                            namespace: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: Its
                                namespace.}
                            name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: Its
                                name.}
                        needsDrain: {type: boolean, description: 'Drain before this step, and confirm that with the API server.
                            The node is cordoned either way.'}
                        expectReboot: {type: boolean, description: 'The step ends when the node is Ready with a new boot ID.
                            A failure that the reboot may have caused, such as ssh''s status 255 or a timeout, is ignored
                            if the node does reboot.'}
                        timeout: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                          description: 'For one try, a reboot included; 0 for none.'}
                        retries: {type: integer, format: int64, minimum: 0, maximum: 2147483647, description: Further tries
                            after a failure.}
                        retryInterval: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                          description: Between two tries.}
                        until:
                          description: A health check. If it passes, later steps are skipped; if not, the next step runs.
                            If the check of the last step does not pass, the Maintenance fails.
                          type: object
                          required: [action]
                          properties:
                            action: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: An
                                action in the controller's configuration.}
                            within: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                              description: How long to keep checking.}
                            interval: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                              description: Between two checks.}
                            timeout: {type: string, maxLength: 64, pattern: '^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|ms|s|m|h|d))+)$',
                              description: For one check.}
                    maxItems: 32
                    description: Run in order. With none, the node stays drained until this object is deleted.
                  expectChanges:
                    type: array
                    items: {type: string, maxLength: 1024}
                    description: 'What the steps change on purpose: a condition''s type, a taint''s key, a resource, or a
                      DaemonSet, static pod or workload as NAME or NAMESPACE/NAME.'
                  waitForRecovery: {type: boolean, description: 'Keep the slot until the evicted pods are replaced. Default:
                      true, but for a Repair.'}
                  canary: {type: integer, format: int64, minimum: 0, maximum: 2147483647, description: 'How many nodes may
                      have these steps until one has succeeded; 0 for any. Default: 1. Not for a Repair.'}
                  onSuccess: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$', description: 'An
                      action to run once the steps have succeeded. It is one more step, so its failure fails the Maintenance.
                      To tell people, use notifications.'}
                  afterSteps:
                    type: string
                    enum: [Hold, Release, Remove]
                    description: Release the node, keep it until this object is deleted, or wait for the Node's deletion.
                  waitForReplacement: {type: boolean, description: 'With Remove: succeed only once a new node is available
                      in its pools.'}
          status:
            description: Written by the controller.
            type: object
            properties:
              conditions:
                type: array
                items:
                  description: One aspect of the state.
                  type: object
                  required: [type, status, reason]
                  properties:
                    type: {type: string}
                    status:
                      type: string
                      enum: ['False', 'True']
                    reason: {type: string}
                    message: {type: string}
                    observedGeneration: {type: integer, format: int64}
                    lastTransitionTime: {type: string, format: date-time}
                description: 'Ready: false while something is wrong, with one of these reasons. Other rules are not affected.

                  Invalid: the rule cannot run. The message names the field.

                  InvalidTemplate, InvalidRequest: the controller''s configuration does not allow its template, or one of
                  its Maintenances.

                  TooManyNodes: more than maxNodes have the signal.

                  Halted: a rollout or a driver update has failed on a node, or a rollout has damaged finished ones.

                  WorkloadFails: one workload fails on a rollout''s finished nodes.

                  Recurring, KubeletAlive: one of its Maintenances has failed for that reason.

                  RequestFailed, NodeUpdateFailed, TriggerFailed: a write, or the whole trigger, failed. It is retried.

                  AlertsOff: the controller has no --alert-token-file.

                  UnknownNode, UnknownCluster, NotStored: an alert in the latest request could not be used.

                  NodeStuck: a driver or SR-IOV drain fails, an SR-IOV annotation has an unknown value, or a node is in two
                  SR-IOV pools or rules.

                  DaemonSetMissing, NotOnDelete, OrphanedPod: a driver cannot be rolled out.

                  StateLabelRemoved: an operator keeps removing the state label. Updates go on.

                  MissingCRD, NoNodeStates: the SR-IOV operator is absent, or in another namespace.

                  InvalidPool: an SR-IOV pool config is bad, and admits nothing.

                  ResumeFailed: a MachineConfigPool cannot be unpaused.

                  Deleting: a deleted sriov rule waits for its nodes to be Idle.'
              active: {type: integer, format: int64, description: How many of its Maintenances have not succeeded yet.}
              nodes: {type: string, description: Their nodes.}
              wouldRequest: {type: string, description: 'With dryRun, the nodes that it would ask for.'}
              lastAction: {type: string, description: The latest thing it did.}
              lastActionTime: {type: string, format: date-time, description: When it did that.}
              refused:
                description: What was wrong with the latest alerts for this rule. Written by the replica that received them.
                type: object
                properties:
                  reason: {type: string, description: A code.}
                  message: {type: string, description: 'The same, in words.'}
              rollout:
                description: How far a rollout has got.
                type: object
                properties:
                  version: {type: string, description: The version that these figures are about.}
                  done: {type: integer, format: int64, description: Selected nodes that have finished it.}
                  total: {type: integer, format: int64, description: Selected nodes.}
                  failed: {type: integer, format: int64, description: Nodes that have failed.}
                  expectedEnd: {type: string, format: date-time, description: 'Gives each remaining node the median time so
                      far, within the soak and the pools'' limits, intervals and windows. It leaves out nodes that are NotReady
                      or held by a person. Absent until a node is done, while halted or paused, and beyond a year.'}
              observedGeneration: {type: integer, format: int64, description: The generation of the spec that this is about.}
            default: {observedGeneration: -1}
