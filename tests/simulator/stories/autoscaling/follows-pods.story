# A pool follows its pods up to its maximum and back to zero, and its spec is never written.
start 0 workers
keep 0 pods available
run 0 pods
set pool autoscaling {min: 0, max: 3, scaleDownAfter: 1m}
wait 3m

get pool metadata.generation
expect exactly: 2
run 3 pods
wait 5m
expect 1: autoscale
expect some: autoscale from 0 to 2
run 9 pods
wait 5m
expect 1: autoscale
expect some: autoscale from 2 to 3
run 0 pods
wait 5m
expect 1: autoscale
expect some: autoscale from 3 to 0
show machines
expect no: worker
get pool metadata.generation
expect exactly: 2
