# A zone that goes silent loses no machine, except one that the provider reports gone.
start 4 workers
expect some: worker-1 in zone a
fault zone-a-partitioned on
wait 1h
expect nothing
why pool
expect some: most nodes of zone a are unreachable

destroy worker-1
wait 2m
expect exactly: delete machine worker-1, create machine, create instance

fault zone-a-partitioned off
wait 20m
expect no: delete
