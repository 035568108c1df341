# With the strategy OnDelete, a Machine moves to its failure domain only once a user deletes it.
# An outside controller runs these Machines, so the story writes their status.
start 0 workers
delete cluster
wait 2m
create machine/old-0
  metadata: {labels: {machine.openshift.io/cluster-api-machine-role: master}}
  spec: {providerSpec: {value: {zone: a}}}
set old-0 status {phase: Running, nodeRef: {name: old-0}}
create machine/old-1
  metadata: {labels: {machine.openshift.io/cluster-api-machine-role: master}}
  spec: {providerSpec: {value: {zone: a}}}
set old-1 status {phase: Running, nodeRef: {name: old-1}}
create machine/old-2
  metadata: {labels: {machine.openshift.io/cluster-api-machine-role: master}}
  spec: {providerSpec: {value: {zone: a}}}
set old-2 status {phase: Running, nodeRef: {name: old-2}}
create controlplanemachineset/cluster
  spec:
    state: Active
    strategy: {type: OnDelete}
    selector: {matchLabels: {machine.openshift.io/cluster-api-machine-role: master}}
    template:
      machineType: machines_v1beta1_machine_openshift_io
      machines_v1beta1_machine_openshift_io:
        metadata:
          labels:
            machine.openshift.io/cluster-api-cluster: theirs
            machine.openshift.io/cluster-api-machine-role: master
            machine.openshift.io/cluster-api-machine-type: master
        spec: {providerSpec: {value: {zone: a}}}
        failureDomains: {platform: GCP, gcp: [{zone: b}, {zone: a}]}

wait 5m
expect nothing

delete old-2
wait 5m
expect exactly: create machine
get cp-2 spec.providerSpec.value
expect exactly: zone: b
show conditions of controlplanemachineset/cluster
expect some: Available=* UnavailableReplicas
