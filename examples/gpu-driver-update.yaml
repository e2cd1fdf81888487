# Rolls out the GPU operator's driver as its upgrade controller does: only the pods that use a GPU leave.
# Set driver.upgradePolicy.autoUpgrade: false there. The operator's names are in the comments.
apiVersion: vacate.dev/v1alpha1
kind: MaintenancePool
metadata:
  name: gpu
spec:
  nodeSelector:
    matchLabels: {nvidia.com/gpu.present: "true"}
  maxUnavailable: 1 # maxParallelUpgrades
---
apiVersion: vacate.dev/v1alpha1
kind: MaintenanceRule
metadata:
  name: gpu
spec:
  nodeSelector:
    matchLabels: {nvidia.com/gpu.present: "true"}
  trigger:
    daemonSetUpdate:
      namespace: gpu-operator
      selector: # the DaemonSets of a ClusterPolicy and of NVIDIADrivers alike
        matchLabels: {app.kubernetes.io/component: nvidia-driver}
      driver: gpu
      readyTimeout: 25m # the driver's startup probe allows 21m
  template:
    drain:
      enabled: true # whatever drain.enable says
      resources: ["nvidia.com/gpu*", "nvidia.com/mig-*"]
      resourceClaims: ["*"] # narrow this to your GPU claims' names if pods claim other devices too
      force: false # gpuPodDeletion.force
      deleteEmptyDirData: false # gpuPodDeletion.deleteEmptyDir
      timeout: 300s # gpuPodDeletion.timeoutSeconds
      maxAttempts: 1
      onFailure: Hold
