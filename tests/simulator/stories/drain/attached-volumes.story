# An instance is deleted only once its volumes have detached, unless its Node is unreachable.
start 2 workers
expect some: worker-1 in zone a
attach volume to worker-1
delete worker-1
wait 5m
expect no: delete instance
why pool
expect some: volumes to detach

fault zone-a-partitioned on
wait 2m
expect some: delete instance worker-1
