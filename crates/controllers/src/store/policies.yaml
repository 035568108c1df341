# Rules that a CRD cannot state, because they read an object's metadata or status.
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
kind: ValidatingAdmissionPolicy
metadata: {name: upgrades.stockman.dev}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [stockman.dev], apiVersions: ["*"], operations: [UPDATE], resources: [clusters]}
  matchConditions:
    - name: changes-the-version-of-a-cluster-that-has-one
      expression: >-
        object.spec.version != oldObject.spec.version && oldObject.?status.?foundation.hasValue() &&
        object.spec.version.matches('^v?[0-9]{1,4}([.][0-9]{1,4}){1,2}$')
  variables:
    - {name: asked, expression: "object.spec.version.findAll('[0-9]+').map(n, int(n))"}
    - {name: oldest, expression: "oldObject.status.foundation.version.split('.').map(n, int(n))"}
    - name: newest
      expression: >-
        oldObject.status.?upgrade.?reached.orValue(oldObject.status.foundation.version).split('.').map(n, int(n))
  validations:
    - expression: >-
        variables.asked[1] > variables.newest[1] || variables.asked[1] == variables.newest[1] &&
        (size(variables.asked) == 2 || variables.asked[2] >= variables.newest[2])
      message: "spec.version: that is a downgrade; keep the present version or a later one"
    - expression: variables.asked[0] == variables.oldest[0] && variables.asked[1] <= variables.oldest[1] + 1
      message: "spec.version: that skips a minor version; upgrade one at a time"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: upgrades.stockman.dev}
spec: {policyName: upgrades.stockman.dev, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: machine-hooks.stockman.dev}
spec: {policyName: machine-hooks.stockman.dev, validationActions: [Deny]}
