# With no surge, a rollout removes a machine before it adds one.
start 2 workers
set pool rollout {maxSurge: 0, maxUnavailable: 1}
set pool machineType large
wait 5m
expect first: delete machine, cordon, evict, delete instance, create machine
expect 2: create instance
