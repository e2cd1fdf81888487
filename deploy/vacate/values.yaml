image:
  # No image is published: build the Dockerfile and push it to a registry of your own.
  repository: vacate
  tag: ""  # by default the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads. With two, the other takes over at once when the leader's own node is drained.
replicas: 2
leaseDuration: 15s

# The controller's configuration file: see docs/reference/actions.md. A change replaces the pods.
# The controller may create Jobs only if one of its actions is a Job.
config: {}

# A DaemonSet that labels a node vacate.dev/reboot-required=true for as long as a file exists on it.
sentinel:
  enabled: false
  path: /var/run/reboot-required
  interval: 10s
  nodeSelector: {kubernetes.io/os: linux}
  tolerations:
    - {operator: Exists}
  resources:
    requests: {cpu: 5m, memory: 64Mi}
    limits: {memory: 128Mi}

# Defines the action `reboot`: a privileged Job on the node. Whoever may create a Maintenance can then reboot a node.
rebootAction:
  enabled: false
  command: [nsenter, --target=1, --mount, --, systemctl, reboot]

alerts:
  # A Secret whose key `token` is the bearer token that Alertmanager sends. Without it, no alert is accepted.
  tokenSecret: ""
  # A Secret of kubeconfigs, each under the name by which alerts call its cluster. The key `config` is for
  # alerts that name none. It needs tokenSecret.
  clustersSecret: ""

tls:
  # A Secret of type kubernetes.io/tls. With it, every endpoint is HTTPS. Restart the pods after renewing it.
  secret: ""

rbac:
  # Write node conditions. A condition rule needs it; without it, the lifecycle conditions are not published.
  conditions: true
  # What an SR-IOV rule needs.
  sriov: false
  # Further rules for the ClusterRole, for example for a command that calls the API.
  extraRules: []

# Admission policies on who asks for what: see docs/reference/rbac.md. They need Kubernetes 1.30.
policy:
  enabled: true
  # Only those with the RBAC verb `use` on actions/NAME in the group vacate.dev may name one of these actions.
  restrictedActions: []
  # Users who may write Maintenances in the name of a rule or of another user, such as a backup tool.
  trustedUsers: []

# For alerts and metrics.
service:
  port: 8080
  annotations: {}

monitoring:
  # These two need the Prometheus Operator. Give them the labels by which your Prometheus selects them.
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
    tlsConfig: {}  # with tls.secret; by default it trusts that certificate, for the name SERVICE.NAMESPACE.svc
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap with the Grafana dashboard, labelled for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# The leader needs about 65 MB, plus 5 KB for each node and 1.4 KB for each pod: 125 MB for 3,000 nodes and 30,000 pods,
# and 300 MB at Kubernetes' limit of 5,000 and 150,000. Request that much. That is with 30 pods to a workload; add 3 KB
# for each further workload. The size of pods' annotations does not matter.
resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}

# Never tolerate node.kubernetes.io/unschedulable: an evicted replica would return to the node being drained.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
  - {key: CriticalAddonsOnly, operator: Exists}
nodeSelector: {}
affinity: {}  # replaces the default, which spreads the replicas over nodes
priorityClassName: system-cluster-critical
criticalPodsQuota: true  # a ResourceQuota that limits nothing; GKE demands one for a system priority class
podAnnotations: {}
podLabels: {}
# Set it to null where the platform assigns users, as OpenShift does.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}

# For what actions need, such as a token file or an SSH key.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
