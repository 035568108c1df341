# Outdated Nodes are tainted until the change is undone, and undoing it replaces nothing.
start 2 workers
fault bad-image on
set pool machineType large
wait 2m
show nodes
expect 2: PreferNoSchedule
get pool status.previousRevision.machineType
expect exactly: small

set pool machineType small
wait 2m
show nodes
expect no: PreferNoSchedule
show machines
expect exactly: cp-1, worker-1, worker-2
