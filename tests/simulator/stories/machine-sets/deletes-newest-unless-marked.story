# With the policy Newest a set gives up its newest machine, unless another is marked for deletion.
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
    deletePolicy: Newest
    minReadySeconds: 300
    selector: {matchLabels: {set: worker}}
    template:
      metadata: {labels: {set: worker}}
      spec:
        providerSpec:
          value: {apiVersion: stockman.dev/v1alpha1, kind: Placement, site: site, machineType: small}
wait 6m
expect exactly: create machine, create instance

# An empty mark does not count.
annotate by-hand machine.openshift.io/delete-machine ""
set machineset/bare replicas 1
wait 2m
show machines
expect exactly: by-hand, cp-1

set machineset/bare replicas 2
wait 6m
annotate by-hand machine.openshift.io/delete-machine yes
set machineset/bare replicas 1
wait 2m
show machines
expect exactly: cp-1, worker-2
