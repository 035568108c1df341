# A pool that shrinks gives up a machine that has no local volume, whichever that is.
start 2 workers
add local volume on worker-1
scale 1
wait 5m
show instances
expect exactly: cp-1, worker-1

start 2 workers
add local volume on worker-2
scale 1
wait 5m
show instances
expect exactly: cp-1, worker-2
