# Rules that a CRD cannot state, because they read an object's metadata.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: control-plane-sets.stockman.dev}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [machine.openshift.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [controlplanemachinesets]
  # A Cluster decides the size of its own set. Any other is held to OpenShift's rules, in its words.
  matchConditions:
    - name: no-cluster-owns-it
      expression: >-
        [object, oldObject].all(o, o == null || !has(o.metadata.ownerReferences) ||
          o.metadata.ownerReferences.all(r, r.kind != 'Cluster' || !r.apiVersion.startsWith('stockman.dev/')))
  validations:
    - expression: oldObject != null || object.spec.replicas in [3, 5]
      message: "spec.replicas: a set that no Cluster owns has 3 or 5 replicas"
    - expression: oldObject == null || object.spec.replicas == oldObject.spec.replicas
      message: 'spec.replicas: Invalid value: "integer": replicas is immutable'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: machine-hooks.stockman.dev}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [machine.openshift.io], apiVersions: ["*"], operations: [UPDATE], resources: [machines]}
  matchConditions:
    - {name: is-being-deleted, expression: has(oldObject.metadata.deletionTimestamp)}
  validations:
    - expression: >-
        object.?spec.?lifecycleHooks.?preDrain.orValue([]).all(h,
          h in oldObject.?spec.?lifecycleHooks.?preDrain.orValue([])) &&
        object.?spec.?lifecycleHooks.?preTerminate.orValue([]).all(h,
          h in oldObject.?spec.?lifecycleHooks.?preTerminate.orValue([]))
      message: "spec.lifecycleHooks: the Machine is being deleted, so its hooks can only be removed"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: control-plane-sets.stockman.dev}
spec: {policyName: control-plane-sets.stockman.dev, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: machine-hooks.stockman.dev}
spec: {policyName: machine-hooks.stockman.dev, validationActions: [Deny]}
