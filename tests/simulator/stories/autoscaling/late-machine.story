# When a machine comes late, its room counts as soon as its Node joins, so no second one is made.
start 0 workers
keep 0 pods available
run 0 pods
set pool autoscaling {min: 0, max: 3, scaleDownAfter: 1m}
wait 3m

fault provider-unreachable on
run 2 pods
wait 10m
expect 1: autoscale
expect some: autoscale from 0 to 1

fault provider-unreachable off
wait 1m in turns of 1m
expect some: create instance
wait 5m in turns of 5m
expect no: autoscale
wait 5m
expect no: autoscale
show pods
expect 2: Running
