# Another controller's Machine is only linked to its Node, which gets the Machine's labels.
start 1 workers
create machine/theirs
  spec:
    providerID: aws:///i-1
    providerSpec: {value: {kind: AWSMachineProviderConfig}}
    metadata: {labels: {a: b}}
register node ip-1 as aws:///i-1
wait 1m
expect nothing
get theirs status.nodeRef.name
expect exactly: ip-1
get theirs status.phase
expect nothing
get theirs metadata.finalizers
expect nothing
show nodes
expect some: ip-1 * a=b
