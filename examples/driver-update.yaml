# Rolls out NVIDIA's OFED driver, with the settings of its operator's upgrade policy.
# Set autoUpgrade: false there. The DaemonSet needs updateStrategy.type: OnDelete.
apiVersion: vacate.dev/v1alpha1
kind: MaintenancePool
metadata:
  name: ofed
spec:
  nodeSelector:
    matchLabels: {feature.node.kubernetes.io/pci-15b3.present: "true"}
  maxUnavailable: 1 # maxParallelUpgrades
---
apiVersion: vacate.dev/v1alpha1
kind: MaintenanceRule
metadata:
  name: ofed
spec:
  nodeSelector:
    matchLabels: {feature.node.kubernetes.io/pci-15b3.present: "true"}
  trigger:
    daemonSetUpdate:
      namespace: nvidia-network-operator
      name: mofed
      # Or, where the operator makes a DaemonSet for each kernel, in place of the name:
      # selector: {matchLabels: {nvidia.com/ofed-driver: ""}}
      driver: ofed
      readyTimeout: 10m
      # publishState: false  # if the operator keeps removing nvidia.com/ofed-driver-upgrade-state
  template:
    drain:
      enabled: true # false evicts nothing; for GPUs, see gpu-driver-update.yaml
      force: true
      deleteEmptyDirData: true # drain.deleteEmptyDir
      podSelector: ""
      # To drain only the pods that use the device, by a resource request or by a ResourceClaim:
      # resources: ["nvidia.com/*", "rdma/*"]
      # resourceClaims: ["*"]
      timeout: 300s # drain.timeoutSeconds
      # As there, one failed drain leaves the node cordoned, in upgrade-failed.
      maxAttempts: 1
      onFailure: Hold
