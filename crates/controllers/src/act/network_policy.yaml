# A worker's agent enforces NetworkPolicies with kube-proxy's certificate, which may write Events already.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "stockman:network-policy"}
rules:
  - {apiGroups: [""], resources: [namespaces, pods], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "stockman:network-policy"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "stockman:network-policy"}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: "system:kube-proxy"}]
