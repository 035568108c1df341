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
        object.spec.?version != oldObject.spec.?version && oldObject.?status.?foundation.hasValue() &&
        object.spec.?version.orValue('').matches('^v?[0-9]{1,4}([.][0-9]{1,4}){1,2}$')
    - name: does-not-undo-an-upgrade-from-its-backup
      expression: >-
        !object.metadata.?annotations[?'stockman.dev/restore'].orValue('').contains('.before-upgrade.age')
  variables:
    - {name: asked, expression: "object.spec.version.findAll('[0-9]+').map(n, int(n))"}
    - name: newest
      expression: >-
        oldObject.status.?upgrade.?reached.orValue(oldObject.status.foundation.version).split('.').map(n, int(n))
  validations:
    - expression: >-
        variables.asked[1] > variables.newest[1] || variables.asked[1] == variables.newest[1] &&
        (size(variables.asked) == 2 || variables.asked[2] >= variables.newest[2])
      message: "spec.version: that is a downgrade; keep the present version or a later one"
    - expression: variables.asked[0] == variables.newest[0]
      message: "spec.version: that is another major version"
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
---
# Deleting a CRD deletes its objects, and so every server that they stand for. empty_kinds.rs keeps the label.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: definitions.stockman.dev}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: ["*"]
        operations: [UPDATE, DELETE]
        resources: [customresourcedefinitions]
  # These read the object, because a request to delete a collection has no name.
  matchConditions:
    - name: is-stockmans
      expression: >-
        oldObject.spec.group in ['stockman.dev', 'machine.openshift.io', 'autoscaling.openshift.io'] &&
        oldObject.metadata.?labels[?'app.kubernetes.io/managed-by'].orValue('') == 'stockman'
    - name: may-have-objects
      expression: oldObject.metadata.?labels[?'stockman.dev/empty'].orValue('') != 'true'
    - name: is-not-a-manager-installing-its-own
      expression: request.operation == 'DELETE' || request.?options.?fieldManager.orValue('') != 'stockman'
  variables:
    - {name: before, expression: "oldObject.spec.versions.filter(v, v.storage)[0]"}
    - {name: after, expression: "object.spec.versions.filter(v, v.name == variables.before.name)"}
  validations:
    - expression: request.operation != 'DELETE'
      reason: Forbidden
      messageExpression: >-
        'this would delete every ' + oldObject.spec.names.kind + ', and the servers that depend on one; ' +
        'delete those first (`kubectl get ' + oldObject.metadata.name + ' -A` lists them), or run `stockman down`. ' +
        'If none is left and no manager runs, run `kubectl label crd ' + oldObject.metadata.name + ' stockman.dev/empty=true`'
    - expression: >-
        request.operation == 'DELETE' ||
        object.spec.?conversion.?strategy.orValue('None') == 'None' &&
        variables.after.exists(v, v.served && v.storage && v.?subresources.?status.hasValue())
      reason: Forbidden
      messageExpression: >-
        'spec.versions: this would hide every ' + oldObject.spec.names.kind + ' from the manager; keep ' +
        variables.before.name + ' served and stored, with its status subresource and no conversion'
    # An API server drops a field that the schema lacks, and a pool without `replicas` has one machine.
    - expression: >-
        request.operation == 'DELETE' || variables.after.all(v,
          v.schema.openAPIV3Schema[?'x-kubernetes-preserve-unknown-fields'].orValue(false) &&
            !v.schema.openAPIV3Schema.?properties.hasValue() ||
          ['spec', 'status'].all(part,
            variables.before.schema.openAPIV3Schema.?properties[?part].?properties.orValue({}).all(field,
              v.schema.openAPIV3Schema.?properties[?part].?properties[?field].hasValue())))
      reason: Forbidden
      messageExpression: >-
        'spec.versions: this would erase fields of every ' + oldObject.spec.names.kind +
        '; keep each field of spec and status in the schema'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: definitions.stockman.dev}
spec: {policyName: definitions.stockman.dev, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: deletion-protection.stockman.dev}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [stockman.dev], apiVersions: ["*"], operations: [DELETE], resources: [clusters]}
  # Detaching ends with the Cluster's deletion, and destroys nothing.
  matchConditions:
    - name: is-not-detaching
      expression: oldObject.metadata.?annotations[?'stockman.dev/detach'].orValue('') != oldObject.metadata.uid
  validations:
    - expression: >-
        has(oldObject.metadata.deletionTimestamp) || !oldObject.spec.?deletionProtection.orValue(
          has(oldObject.spec.template) && oldObject.?status.?template.?cluster.?deletionProtection.orValue(false))
      reason: Forbidden
      message: "it has spec.deletionProtection; set that to false first"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: deletion-protection.stockman.dev}
spec: {policyName: deletion-protection.stockman.dev, validationActions: [Deny]}
---
# The manager keeps this label on the namespace of each Cluster that has deletionProtection.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: protected-namespaces.stockman.dev}
spec:
  matchConstraints:
    objectSelector: {matchLabels: {stockman.dev/deletion-protection: "true"}}
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], operations: [DELETE], resources: [namespaces]}
  validations:
    - expression: has(oldObject.metadata.deletionTimestamp)
      reason: Forbidden
      message: "its Cluster has spec.deletionProtection; set that to false first"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: protected-namespaces.stockman.dev}
spec: {policyName: protected-namespaces.stockman.dev, validationActions: [Deny]}
---
# The CRD holds the fixed fields that a Cluster states. These would override a fixed one of its template.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: fixed-fields.stockman.dev}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [stockman.dev], apiVersions: ["*"], operations: [UPDATE], resources: [clusters]}
  matchConditions:
    - {name: is-founded, expression: "oldObject.?status.?foundation.hasValue()"}
  validations:
    - expression: has(object.spec.site) || !has(oldObject.spec.site)
      message: "spec.site: it is fixed when a cluster is created; keep it, also beside a template"
    - expression: >-
        has(oldObject.spec.site) || !has(object.spec.site) ||
        object.spec.site == oldObject.status.?template.?cluster.?site.orValue('')
      message: "spec.site: it is fixed when a cluster is created; write the one that it has"
    - expression: >-
        !(has(object.spec.externalCloudProvider) && !object.spec.externalCloudProvider &&
          !has(oldObject.spec.externalCloudProvider) &&
          oldObject.status.?template.?cluster.?externalCloudProvider.orValue(false))
      message: "spec.externalCloudProvider: it is fixed when a cluster is created; remove it"
    - expression: >-
        ['dedicated', 'suppliedSet'].all(field,
          object.spec.?controlPlane[?field].orValue(true) || oldObject.spec.?controlPlane[?field].hasValue() ||
          !oldObject.status.?template.?cluster.?controlPlane[?field].orValue(false))
      message: "spec.controlPlane: dedicated and suppliedSet are fixed when a cluster is created; remove them"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: fixed-fields.stockman.dev}
spec: {policyName: fixed-fields.stockman.dev, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: templates-in-use.stockman.dev}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [stockman.dev], apiVersions: ["*"], operations: [DELETE], resources: [clustertemplates]}
  validations:
    - expression: oldObject.?status.?clusters.orValue(0) == 0
      reason: Forbidden
      message: "clusters still follow it; delete them, or give them another spec.template"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: templates-in-use.stockman.dev}
spec: {policyName: templates-in-use.stockman.dev, validationActions: [Deny]}
