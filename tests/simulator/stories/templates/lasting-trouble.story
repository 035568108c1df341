# What stays unready after a change has failed, and stops the rollout.
start 1 workers
follow template
wait 2m
set pool paused true
set template pools [{name: w, spec: {replicas: 1, machineType: large}}]
wait 1m
fault cluster-unreachable on
wait 1m
why template
expect some: waiting for cluster demo
wait 10m
why template
expect some: the rollout has stopped
