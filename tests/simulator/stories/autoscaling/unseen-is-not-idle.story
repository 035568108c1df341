# A cluster that cannot be seen is not taken for an idle one.
start 0 workers
keep 0 pods available
run 4 pods
set pool autoscaling {min: 0, max: 3, scaleDownAfter: 1m}
wait 3m

fault cluster-unreachable on
run 0 pods
wait 30m
expect no: autoscale

fault cluster-unreachable off
wait 5m
expect 1: autoscale
expect some: autoscale from 2 to 0
