"""Every name that Vacate writes into a cluster. Stored objects outlive a release, so no value here may change."""

NAMESPACE = "vacate-system"  # the controller's, by default
LEASE_NAME = "vacate"

# In a cordon's record: the start of the name of a holder.
MAINTENANCE_HOLDER = "maintenance/"
ROLL_HOLDER = "roll-"

# On a Node.
HELD_BY = "vacate.dev/held-by"  # annotation: who holds its cordon
ROLL = "vacate.dev/roll"  # annotation: a roll's progress; also the key of the roll's taint
WORKING = "vacate.dev/working"  # annotation: whose command or step runs on it
ROLL_RUN = "vacate.dev/roll-run"  # annotation, on one node of a roll: the lock of the process that runs it
ROLL_PAUSED = "vacate.dev/roll-paused"  # annotation, on a few nodes of a roll: who has paused it, as JSON
REBOOT_REQUIRED = "vacate.dev/reboot-required"  # label, from the sentinel
TODO_PREFIX = "todo.vacate.dev/"  # taint, with a rule's name: that rule has yet to take the node
PROGRESS_PREFIX = "rollout.vacate.dev/"  # annotation, with a rule's or roll's name: the node's last result
ANSWERED_PREFIX = "answered.vacate.dev/"  # annotation, with a rule's name: the signals that it has acted on
REMOTE_ANSWERED_PREFIX = "answered.remote.vacate.dev/"  # the same, for a rule in another cluster
REPAIRED_PREFIX = "repaired.vacate.dev/"  # annotation, with a rule's name: its latest repairs, as UNIX_TIME:UID words
REMOTE_REPAIRED_PREFIX = "repaired.remote.vacate.dev/"  # the same, for a rule in another cluster

# On a Pod.
SURGED = "vacate.dev/surged"  # label, by which a surged pod is found again
SURGE_RECORD = "vacate.dev/surge"  # annotation: how to undo the surge
NOT_BEFORE = "vacate.dev/not-before"  # annotation, from its owner: Planned work leaves its node until then
STEP_POD = "vacate.dev/action"  # label on the pods of the controller's own Jobs

# On a Maintenance.
FINALIZER = "vacate.dev/give-back"
KEEP = "vacate.dev/keep"  # annotation: it does not expire; whoever made it deletes it
RETRY = "vacate.dev/retry"  # annotation: a new value resumes a failed one
FORCE = "vacate.dev/force-release"  # annotation: its deletion does not wait for a running step
SUSPENDED_BY = "vacate.dev/suspended-by"  # annotation: who set spec.suspend, and so may lift it
BEFORE_DRAIN = "vacate.dev/before-drain"  # annotation: once admitted, it neither cordons nor goes on; says why
DRAIN_AGAIN = "vacate.dev/drain-again"  # annotation: a new value has a drained node drained once more
SKIP_BACKOFF = "vacate.dev/skip-backoff"  # annotation: the status.nextRetry that is not to be waited for
REQUESTED_BY = "vacate.dev/requested-by"  # annotation: the user who created it, as the API server knows them
ROLL_SLOT = "vacate.dev/roll-slot"  # label: it only holds a slot, for the roll of this name

# On a MaintenancePool.
MADE_BY_PAUSE = "vacate.dev/pause-all"  # label: `vacate pause --all` made it
PAUSED_BY = "vacate.dev/paused-by"  # annotation
PAUSE_REASON = "vacate.dev/pause-reason"  # annotation
ALSO_PAUSED_BY = "vacate.dev/also-paused-by"  # annotation: the pauses after the first, as JSON
PAUSED_NOW = "vacate.dev/paused-now"  # annotation: work in progress stops too, as far as that is safe

# On a MaintenanceRule.
UNFINISHED = "vacate.dev/unfinished"  # finalizer: its trigger has yet to finish what it began

# On a Maintenance that a rule requested.
RULE = "vacate.dev/rule"  # label: that rule
REMOTE_RULE = "vacate.dev/remote-rule"  # label, in place of RULE: the rule is in another cluster
CAUSE = "vacate.dev/cause"  # annotation: the signal
REPEATS = "vacate.dev/repeats"  # annotation: the rule's limit on repairs of one machine, as LIMIT/SECONDS
DAMAGE = "vacate.dev/damage"  # annotation: what has become of its finished node, and halts the rollout
ASKED = "vacate.dev/asked"  # annotation: a digest of the spec that the rule last asked for
OWN_POOLS = "vacate.dev/own-pools"  # annotation: the rule supplies pools, which stand in for the default pool
FROM_CONDITION = "vacate.dev/from-condition"  # annotation: a condition rule requested it
HELD_BACK = "vacate.dev/held-back"  # annotation: a condition rule suspended it; says why
FIRING = "vacate.dev/firing"  # annotation: its unresolved alerts, as IDENTITY:EPISODE words
EXPIRES = "vacate.dev/firing-until"  # annotation: when its alerts count as resolved, as IDENTITY:UNIX_TIME words
RELEASE = "vacate.dev/release-when-resolved"  # annotation: its alert rule said so
OPERATION = "vacate.dev/repair"  # label: makes it an entry of the repair queue, and names its operation
DISABLED = "vacate.dev/repair-disabled"  # annotation: its repair rule suspended it
ANNOUNCED = "vacate.dev/announced"  # annotation: the node has its Event, so the next leader writes no second one
REQUESTED = "vacate.dev/upgrade-requested"  # annotation: asked for by hand, whatever the pod's revision
REVISION = "vacate.dev/revision"  # annotation: the revision of the DaemonSet that its node was last due
RESUMED = "vacate.dev/resumed-for"  # annotation: the change after which the rule last retried it
REQUEST = "vacate.dev/sriov-request"  # annotation: which of the SR-IOV daemon's requests it serves
MACHINE_POOL = "vacate.dev/machine-config-pool"  # annotation: the MachineConfigPool that was paused for it

# On a ControllerRevision.
HISTORY = "vacate.dev/history"  # label: it holds the closing record of a Maintenance
MACHINE = "vacate.dev/machine"  # label: its annotations are what rules remember of one machine
NODE_UID = "vacate.dev/node-uid"  # annotation: the Node from which they were copied
GONE_AT = "vacate.dev/gone-at"  # annotation: when that Node was found deleted, in Unix seconds

# On a SriovNetworkNodeState.
DRAINER = "vacate.dev/sriov-drainer"  # annotation: the rule that owes the daemon an Idle
