# Drains a spot instance that is about to go, with the settings of Hollowtrees' Kubernetes action plugin.
# The controller needs --alert-token-file, and `allowDeadline: true` in its configuration.
# alertmanager.yaml sends the alerts.
apiVersion: vacate.dev/v1alpha1
kind: MaintenanceRule
metadata:
  name: spot
spec:
  trigger:
    alert:
      matchLabels: {alertname: SpotTerminationNotice}
      nodeLabel: instance
      clusterLabel: cluster_name
      whenResolved: Hold
  maxNodes: 100% # a provider can take every spot instance at once
  template:
    deadline: 90s # two minutes' notice, less the time that the alert takes to get here
    drain:
      force: true
      deleteEmptyDirData: true
      gracePeriodSeconds: 30 # a single replica is surged, and serves until only this much of the deadline is left
      timeout: "0"
      maxAttempts: 0
      onFailure: Hold
