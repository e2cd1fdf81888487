apiVersion: v2
name: vacate
description: Takes Kubernetes nodes out of service and brings them back, within shared limits
type: application
version: 0.3.0
appVersion: 0.3.0
