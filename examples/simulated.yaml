# A real control plane with 100 simulated workers: stockman up -f examples/simulated.yaml
apiVersion: stockman.dev/v1alpha1
kind: Cluster
metadata: {name: simulated}
spec:
  site: sim
  version: "1.34"
---
apiVersion: stockman.dev/v1alpha1
kind: NodePool
metadata: {name: workers}
spec:
  replicas: 100
  machineType: large
