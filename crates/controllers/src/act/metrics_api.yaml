# Where the resource metrics API is served from, and who may read it. An API server that dials the
# address gets the agent of its own machine.
apiVersion: v1
kind: Service
metadata: {name: "$METRICS_SERVICE", namespace: kube-system}
spec:
  clusterIP: None
  ports: [{name: https, port: 443}]
---
# Kubernetes mirrors it as an EndpointSlice, which newer API servers read.
apiVersion: v1
kind: Endpoints
metadata: {name: "$METRICS_SERVICE", namespace: kube-system}
subsets:
  - addresses: [{ip: "$METRICS_ADDRESS"}]
    ports: [{name: https, port: 443}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "stockman:metrics-reader"
  labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
rules:
  - {apiGroups: [metrics.k8s.io], resources: [pods, nodes], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "stockman:metrics"}
rules:
  - {apiGroups: [""], resources: [pods, nodes], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "stockman:metrics"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "stockman:metrics"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: "$API_SERVER_USER"}]
