# Keeps a node drained for as long as an alert about its disk fires. alertmanager.yaml sends the alerts.
apiVersion: vacate.dev/v1alpha1
kind: MaintenanceRule
metadata:
  name: disk
spec:
  trigger:
    alert:
      matchLabels: {alertname: DiskFailing}
      nodeLabel: instance # node_exporter's ADDRESS:9100
      whenResolved: Release
  template:
    drain: {deleteEmptyDirData: true}
