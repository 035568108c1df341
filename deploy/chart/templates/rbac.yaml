{{- if ne .Release.Namespace "stockman-system" }}
{{- fail "install it with --namespace stockman-system" }}
{{- end }}
{{- $own := list "sites" "clusters" "clustertemplates" "nodepools" "backuppolicies" "tenants" "resourceclasses" "resourceclassparameters" "issuedcredentials" "deletedclusters" }}
{{- $machine := list "machines" "machinesets" "machinehealthchecks" "controlplanemachinesets" }}
{{- $kinds := dict "stockman.dev" $own "machine.openshift.io" $machine "autoscaling.openshift.io" (list "machineautoscalers") }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: stockman}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: stockman}
rules:
  {{- range $group, $plurals := $kinds }}
  - apiGroups: [{{ $group }}]
    resources: {{ toJson $plurals }}
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [{{ $group }}]
    resources: [{{ range $plurals }}{{ . }}/status, {{ . }}/finalizers, {{ end }}]
    verbs: [update, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [{{ range $plurals }}{{ . }}.{{ $group }}, {{ end }}]
    verbs: [get, create, patch]
  {{- end }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [control-plane-sets.stockman.dev, definitions.stockman.dev, deletion-protection.stockman.dev, fixed-fields.stockman.dev, machine-hooks.stockman.dev, protected-namespaces.stockman.dev, templates-in-use.stockman.dev, upgrades.stockman.dev]
    verbs: [create, patch]
  # Each cluster's keys, and what its settings name, are in its own namespace.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, create, update]
  # To learn whose token a command has sent from another host, and what they may do.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  # A protected Cluster's namespace is labelled, and a tenant's empty one is removed.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch, create, patch{{ if .Values.tenants.enabled }}, delete{{ end }}]
  {{- with .Values.extraRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: stockman}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create, update, patch, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  # For the leader's label.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata: {name: stockman}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: stockman}
subjects: [{kind: ServiceAccount, name: stockman, namespace: stockman-system}]
{{- end }}
