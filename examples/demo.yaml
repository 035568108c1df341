# What `stockman up` creates in a home that has no cluster yet.
apiVersion: stockman.dev/v1alpha1
kind: Cluster
metadata: {name: demo, namespace: demo}
spec:
  site: local
  version: "1.34"
  controlPlane: {replicas: 1}
---
apiVersion: stockman.dev/v1alpha1
kind: NodePool
metadata: {name: workers, namespace: demo}
spec:
  replicas: 2
  machineType: small
  labels: {tier: web}
