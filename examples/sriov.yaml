# Drains for the SR-IOV network operator, with the settings of its own drain controller.
# Start the operator with USE_EXTERNAL_DRAINER=true. Its SriovNetworkPoolConfigs apply as they are.
apiVersion: vacate.dev/v1alpha1
kind: MaintenanceRule
metadata:
  name: sriov
spec:
  trigger:
    sriov:
      namespace: sriov-network-operator
      resourcePrefix: openshift.io
  template:
    drain:
      force: true
      deleteEmptyDirData: true
      timeout: 90s
      backoff: 2s
