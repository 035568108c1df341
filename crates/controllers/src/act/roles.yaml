# What `kubeconfig --role view` and `--role edit` grant: Kubernetes' own roles in every namespace, and a
# sight of what lives in none.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "stockman:cluster-view"}
rules:
  - {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: &read [get, list, watch]}
  - {apiGroups: [metrics.k8s.io], resources: [nodes], verbs: *read}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: *read}
  - {apiGroups: [networking.k8s.io], resources: [ingressclasses], verbs: *read}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: *read}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "stockman:cluster-view"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "stockman:cluster-view"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "stockman:viewers"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "stockman:editors"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "stockman:viewers"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "stockman:viewers"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "stockman:editors"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "stockman:editors"}
