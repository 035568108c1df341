---
# The admission plugin NodeRestriction keeps a kubelet to its own Node. These keep it from using
# that Node to undo an administrator's work, or to draw traffic that is meant for others.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: nodes.stockman.dev}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
    - {name: is-a-kubelet, expression: "request.userInfo.username.startsWith('system:node:')"}
  variables:
    - {name: labels, expression: "object.metadata.?labels.orValue({})"}
    - {name: oldLabels, expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"}
    - {name: notes, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldNotes, expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"}
    - {name: addresses, expression: "object.?status.?addresses.orValue([])"}
    - {name: oldAddresses, expression: "oldObject == null ? [] : oldObject.?status.?addresses.orValue([])"}
    - name: kubeletsNotes
      expression: "'^((csi[.]volume|volumes)[.]kubernetes[.]io/.*|alpha[.]kubernetes[.]io/provided-node-ip)$'"
  validations:
    - expression: oldObject == null || object.spec == oldObject.spec
      message: "spec: a kubelet may not change its Node's pod range, provider ID or cordon"
    - expression: oldObject != null || !has(object.spec.podCIDR) && !has(object.spec.podCIDRs)
      message: "spec.podCIDR: a kubelet may not choose its pod range"
    # Until the taint goes, agents believe nothing of a Node that is no Machine's.
    - expression: >-
        oldObject != null ||
        object.spec.?taints.orValue([]).exists(t, t.key == 'stockman.dev/joining' && t.effect == 'NoSchedule')
      message: "spec.taints: register with the taint stockman.dev/joining:NoSchedule, and have an administrator remove it"
    # A kubelet adds the topology labels of its CSI drivers, whose keys have any prefix.
    - expression: >-
        variables.oldLabels.all(key, key in variables.labels) &&
        variables.labels.all(key,
          key in variables.oldLabels && variables.labels[key] == variables.oldLabels[key] ||
          (key == 'kubernetes.io/hostname' ? variables.labels[key] == object.metadata.name :
            key.matches('^(beta[.])?kubernetes[.]io/(os|arch)$') ||
            !(key in variables.oldLabels) && key.contains('/') && !key.matches('(stockman[.]dev|openshift[.]io)/')))
      message: "metadata.labels: a kubelet may only add its own labels and those of its CSI drivers"
    - expression: >-
        variables.oldNotes.all(key, key in variables.notes || key.matches(variables.kubeletsNotes)) &&
        variables.notes.all(key,
          key in variables.oldNotes && variables.notes[key] == variables.oldNotes[key] ||
          key.matches(variables.kubeletsNotes))
      message: "metadata.annotations: a kubelet may only change its own annotations"
    # The API server dials a kubelet by its Hostname, or by its address if it has none.
    - expression: >-
        variables.addresses == variables.oldAddresses ||
        variables.addresses.exists(a, a.type == 'Hostname') &&
        variables.addresses.all(a, a.type == 'Hostname' ? a.address == object.metadata.name :
          oldObject == null || a in variables.oldAddresses ||
          a.address == variables.oldNotes[?'stockman.dev/address'].orValue(''))
      message: "status.addresses: a kubelet may only give its own name, and the address that its provider gives"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: nodes.stockman.dev}
spec: {policyName: nodes.stockman.dev, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: mirror-pods.stockman.dev}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - {name: is-a-kubelet, expression: "request.userInfo.username.startsWith('system:node:')"}
  validations:
    - expression: size(object.metadata.?labels.orValue({})) == 0
      message: "metadata.labels: with labels, a static pod could join any Service; remove them, or use a DaemonSet"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: mirror-pods.stockman.dev}
spec: {policyName: mirror-pods.stockman.dev, validationActions: [Deny]}
