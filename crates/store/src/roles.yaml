# What `kubeconfig --admin --role` grants. Only an administrator reaches Secrets, which hold every key.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "stockman:view"}
rules:
  - apiGroups: [stockman.dev, machine.openshift.io, autoscaling.openshift.io]
    resources: ["*"]
    verbs: [get, list, watch]
  - {apiGroups: [""], resources: [namespaces, events], verbs: [get, list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [get, list, watch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "stockman:edit"}
rules:
  - apiGroups: [stockman.dev]
    resources: [clusters, nodepools, nodepools/scale, resourceclasses, resourceclassparameters]
    verbs: &write [create, update, patch, delete]
  - apiGroups: [machine.openshift.io]
    resources: [machines, machinesets, machinesets/scale, machinehealthchecks, controlplanemachinesets]
    verbs: *write
  - {apiGroups: [autoscaling.openshift.io], resources: [machineautoscalers], verbs: *write}
  - {apiGroups: [""], resources: [namespaces], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "stockman:view"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "stockman:view"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "stockman:viewers"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "stockman:editors"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "stockman:edit"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "stockman:edit"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "stockman:editors"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "stockman:admins"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "stockman:admins"}
---
# Commands learn from the store's record where the manager is, and whether the store is paused.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: "stockman:view", namespace: stockman-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [store], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "stockman:view", namespace: stockman-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "stockman:view"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "stockman:viewers"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "stockman:editors"}
