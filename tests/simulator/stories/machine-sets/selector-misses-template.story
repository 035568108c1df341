# A set whose selector misses its own template makes no machine.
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
    selector: {matchLabels: {set: other}}
    template:
      metadata: {labels: {set: worker}}
      spec:
        providerSpec:
          value: {apiVersion: stockman.dev/v1alpha1, kind: Placement, site: site, machineType: small}
wait 5m
expect nothing
why machineset/bare
expect first: machineset/bare: spec.selector:
