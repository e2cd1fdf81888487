# Drains a node for hardware work. Autoscalers are kept off it by default. Without this label, a cloud load balancer
# would go on sending to it. The label goes on with the cordon and comes off with it.
apiVersion: vacate.dev/v1alpha1
kind: Maintenance
metadata:
  name: worker-1-memory
spec:
  nodeName: worker-1
  reason: replace a memory module
  whileHeld:
    labels:
      node.kubernetes.io/exclude-from-external-load-balancers: "true"
  drain:
    delay: 1m # for the load balancer to stop sending, before the first eviction
