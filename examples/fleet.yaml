# Two clusters that follow one template. A change reaches `prod` once `dev` has run it for 10 minutes.
apiVersion: stockman.dev/v1alpha1
kind: ClusterTemplate
metadata: {name: standard}
spec:
  cluster:
    site: sim
    version: "1.33"
  pools:
    - name: workers
      spec: {replicas: 2, machineType: small}
  waves:
    - {selector: {matchLabels: {stage: dev}}, soak: 10m}
    - {selector: {matchLabels: {stage: prod}}, maxConcurrent: 2}
---
apiVersion: stockman.dev/v1alpha1
kind: Cluster
metadata: {name: dev, labels: {stage: dev}}
spec: {template: standard}
---
apiVersion: stockman.dev/v1alpha1
kind: Cluster
metadata: {name: prod, labels: {stage: prod}}
spec:
  template: standard
  certificates: {overlap: 1h}
