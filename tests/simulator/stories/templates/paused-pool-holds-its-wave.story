# A template's pool is an ordinary one: an edit by hand stays, and pausing it holds the rollout.
start 2 workers
follow template
wait 2m
expect no: instance
scale 3
set pool paused true
wait 2m
set template pools [{name: w, spec: {replicas: 2, machineType: large}}]
plan
wait 10m
expect no: instance
why template
expect some: paused
set pool paused false
wait 15m
expect 3: delete instance worker
show machines
expect 3: large
