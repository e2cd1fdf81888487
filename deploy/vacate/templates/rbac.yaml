{{- if and (not .Values.rbac.sriov) (.Capabilities.APIVersions.Has "vacate.dev/v1alpha1/MaintenanceRule") }}
{{- range (lookup "vacate.dev/v1alpha1" "MaintenanceRule" "" "").items }}
{{- if hasKey .spec.trigger "sriov" }}
{{- fail (printf "rbac.sriov: rule %s drains nodes for the SR-IOV operator, and would stop without its permissions. Set rbac.sriov=true" .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- $runsJobs := false }}
{{- range (include "vacate.config" . | fromYaml).actions }}
{{- if and (kindIs "map" .) (hasKey . "job") }}{{ $runsJobs = true }}{{ end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "vacate.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "vacate.clusterMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [vacate.dev], resources: [maintenances], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [vacate.dev], resources: [maintenancepools, maintenancerules], verbs: [get, list, watch]}
  - apiGroups: [vacate.dev]
    resources: [maintenances/status, maintenancepools/status, maintenancerules/status]
    verbs: [patch]
  # Events tell a pod's owner of its eviction, and an autoscaler promises a node by one.
  - {apiGroups: [""], resources: [events], verbs: [create, list]}
  # Cordon and drain. Surge patches a pod; a DaemonSet's pod is restarted by deleting it.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # Undoing a surge restores a reference with blockOwnerDeletion, which OpenShift allows only with this.
  - {apiGroups: [apps], resources: [replicasets/finalizers], verbs: [update]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch]}
  # Read to classify a pod, and to know when its volumes are detached.
  - {apiGroups: [""], resources: [namespaces, services], verbs: [list]}
  - {apiGroups: [""], resources: [replicationcontrollers, persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [apps], resources: [daemonsets, controllerrevisions], verbs: [get, list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
  # A Job that an eviction would fail for good postpones the work.
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch]}
  # A webhook's last pod may be what must admit its own replacement.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  {{- if .Values.rbac.conditions }}
  # The node conditions DrainScheduled, DrainInProgress, Drained, MaintenancePlanned and MaintenanceInProgress.
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
  {{- if .Values.rbac.sriov }}
  # For the finalizer that keeps a deleted rule until its handshakes are over.
  - {apiGroups: [vacate.dev], resources: [maintenancerules], verbs: [patch]}
  - {apiGroups: [sriovnetwork.openshift.io], resources: [sriovnetworknodestates], verbs: [get, list, watch, patch]}
  - {apiGroups: [sriovnetwork.openshift.io], resources: [sriovnetworkpoolconfigs], verbs: [get, list, watch]}
  - {apiGroups: [machineconfiguration.openshift.io], resources: [machineconfigpools], verbs: [get, list, watch, patch]}
  - {apiGroups: [machineconfiguration.openshift.io], resources: [machineconfigs], verbs: [get]}
  - {apiGroups: [config.openshift.io], resources: [infrastructures], verbs: [get]}
  {{- end }}
  {{- with .Values.rbac.extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "vacate.clusterMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "vacate.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "vacate.name" . }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "vacate.metadata" . | nindent 2 }}
rules:
  # RBAC cannot limit `create` to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [vacate], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [vacate-ledger], verbs: [get, update]}
  - {apiGroups: [batch], resources: [jobs], verbs: [delete]}
  {{- if $runsJobs }}
  # Only if an action is a Job, because a Job can mount any Secret of the namespace.
  - {apiGroups: [batch], resources: [jobs], verbs: [create]}
  {{- end }}
  # The history, and what rules remember of machines.
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "vacate.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "vacate.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "vacate.name" . }}, namespace: {{ .Release.Namespace | quote }}}
---
# A node is back only when its kubelet has renewed its Lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "vacate.clusterMetadata" . | nindent 2 }}
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "vacate.clusterMetadata" . | nindent 2 }}
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "vacate.name" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "vacate.name" . }}, namespace: {{ .Release.Namespace | quote }}}
