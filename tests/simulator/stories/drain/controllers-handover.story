# No pod is evicted while the controller manager may have no leader to take it out of its Services.
start 2 workers
delete cp-1
wait 1m
expect last: delete instance cp-1
delete worker-1
wait 10s
expect some: cordon worker-1
expect no: evict
why worker-1
expect some: evictions wait for its controller manager
wait 20s
expect some: evict * worker-1
