# A zone that comes back one machine at a time is left alone.
start 4 workers
expect some: worker-1 in zone a
fault zone-a-partitioned on
wait 20m

# One agent is heard again, while both Nodes still look unreachable.
reconnect worker-1
hang worker-1
wait 4m
expect nothing
why pool
