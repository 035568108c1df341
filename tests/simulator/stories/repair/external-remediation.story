# An outside remediation controller is asked once, and released when the machine recovers.
start 2 workers
set pool repair.enabled false
create machinehealthcheck/fence
  spec:
    unhealthyConditions: [{type: Ready, status: Unknown, timeout: 1m}]
    remediationTemplate: {apiVersion: example.test/v1, kind: FenceTemplate, name: t}
break worker-1
wait 20m
expect exactly: external remediation of worker-1 is true
mend worker-1
wait 1m
expect some: external remediation of worker-1 is false

# With the bare-metal strategy, the request is an annotation, and the instance is left alone.
create machinehealthcheck/metal
  metadata:
    annotations: {machine.openshift.io/remediation-strategy: external-baremetal}
  spec:
    unhealthyConditions: [{type: Ready, status: Unknown, timeout: 1m}]
break worker-1
wait 20m
expect no: instance
get worker-1 metadata.annotations
expect some: host.metal3.io/external-remediation
