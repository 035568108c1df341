---
# A kubelet that has just started calls every pod unready until it has probed it again, which takes
# the pods out of their Services. So an agent labels its Node's Lease before it restarts a kubelet,
# and these writes are refused until the time in that label. The kubelet then sends what is true.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: kubelet-restarts.stockman.dev}
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: coordination.k8s.io/v1, kind: Lease}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status, nodes/status]}
  matchConditions:
    - {name: is-that-kubelet, expression: "request.userInfo.username == 'system:node:' + params.metadata.name"}
    # The kubelet's renewals are the clock, so a label that is left behind does nothing.
    - name: has-just-started
      expression: "int(timestamp(params.spec.renewTime)) < int(params.metadata.labels['$RESTARTING'])"
    - name: was-ready
      expression: "oldObject.status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')"
  variables:
    - name: unready
      expression: "object.status.?conditions.orValue([]).filter(c, c.type == 'Ready' && c.status != 'True')"
  validations:
    - expression: >-
        request.resource.resource != 'pods' || size(variables.unready) == 0 ||
        has(object.metadata.deletionTimestamp) || object.status.phase != 'Running' ||
        object.status.containerStatuses.exists(now, !has(now.state.running) ||
          !oldObject.status.containerStatuses.exists(then, then.containerID == now.containerID))
      message: the kubelet has just started, and the pod stays ready until it has had time to probe it
    - expression: >-
        request.resource.resource != 'nodes' || !variables.unready.exists(c,
          c.message.matches('may not have completed yet|has yet to be successful|not yet initialized'))
      message: the kubelet has just started, and its Node stays Ready until it has had time to check it
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: kubelet-restarts.stockman.dev}
spec:
  policyName: kubelet-restarts.stockman.dev
  validationActions: [Deny]
  paramRef:
    namespace: kube-node-lease
    selector: {matchExpressions: [{key: "$RESTARTING", operator: Exists}]}
    parameterNotFoundAction: Allow
