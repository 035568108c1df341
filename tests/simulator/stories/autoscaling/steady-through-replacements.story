# Neither a rollout nor a repair changes the size that the autoscaler wants.
start 0 workers
keep 0 pods available
run 4 pods
set pool autoscaling {min: 0, max: 3, scaleDownAfter: 1m}
wait 3m

set pool machineType large
wait 20m
expect some: create instance
expect no: autoscale
show pods
expect 4: Running

destroy worker-3
wait 20m
expect some: create instance
expect no: autoscale
show pods
expect 4: Running
