# Pods get their machines in another zone when one zone is full.
start 0 workers
keep 0 pods available
run 0 pods
set pool autoscaling {min: 0, max: 3, scaleDownAfter: 1m}
wait 3m

fault zone-a-full on
run 4 pods
wait 4m
show pods
expect 4: Running
show machines
expect 2: worker
