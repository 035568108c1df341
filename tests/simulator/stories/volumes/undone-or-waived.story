# A rollout that waits for a local volume can be undone, or waived on that one machine.
start 2 workers
add local volume on worker-1
set pool machineType large
wait 10m
set pool machineType small
wait 10m
why pool
expect nothing
show instances
expect some: worker-1 running

annotate worker-1 stockman.dev/discard-volumes true
set pool machineType large
wait 10m
expect some: delete instance worker-1
