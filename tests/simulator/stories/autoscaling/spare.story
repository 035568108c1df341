# A machine's worth of room is ordered before any pod needs it, and is not taken away as unused.
start 1 workers
set pool autoscaling {min: 0, max: 4, spare: 1, scaleDownAfter: 1m}
wait 5m
expect 1: create instance
wait 30m
expect nothing
run 4 pods
wait 5m
expect 1: create instance
