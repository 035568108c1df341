# A paused pool still resizes, but neither rolls out nor repairs.
start 2 workers
set pool paused true
set pool machineType large
break worker-1
wait 20m
expect nothing
why pool

scale 3
wait 2m
expect exactly: create machine, create instance

set pool paused false
wait 5m
expect some: delete instance
