# A set adopts before it creates, counts a machine as available after minReadySeconds, and with the
# policy Oldest gives up the oldest.
start 0 workers
create machine/by-hand
  metadata: {labels: {set: worker}}
  spec:
    providerSpec:
      value: {apiVersion: stockman.dev/v1alpha1, kind: Placement, site: site, machineType: small}
wait 1m
create machineset/bare
  spec:
    replicas: 2
    deletePolicy: Oldest
    minReadySeconds: 300
    selector: {matchLabels: {set: worker}}
    template:
      metadata: {labels: {set: worker}}
      spec:
        providerSpec:
          value: {apiVersion: stockman.dev/v1alpha1, kind: Placement, site: site, machineType: small}
wait 1m
expect exactly: create machine, create instance
get machineset/bare status.readyReplicas
expect exactly: 2
get machineset/bare status.availableReplicas
expect exactly: 0
wait 5m
get machineset/bare status.availableReplicas
expect exactly: 2

set machineset/bare replicas 1
wait 2m
show machines
expect exactly: cp-1, worker-1
