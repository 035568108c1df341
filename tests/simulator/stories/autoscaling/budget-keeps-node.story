# An underused Node stays while a PodDisruptionBudget forbids moving its pod.
start 2 workers
keep 2 pods available
set pool autoscaling {min: 0, max: 3, scaleDownAfter: 1m}
wait 10m
expect no: cordon, autoscale

keep 1 pods available
wait 10m
expect 1: autoscale
expect some: autoscale from 2 to 1
show pods
expect 2: Running
