apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "vacate.metadata" . | nindent 2 }}
spec:
  # Not minAvailable, with which a single replica could never drain its own node.
  maxUnavailable: 1
  {{- if semverCompare ">=1.27-0" .Capabilities.KubeVersion.Version }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels:
      {{- include "vacate.selector" . | nindent 6 }}
