# A pool stays spread over its zones when a machine is replaced, and when it shrinks.
start 4 workers
expect some: worker-3 in zone b
replace worker-3
wait 3m
expect 1: delete machine
show machines
expect 2: worker-* zone a
expect 2: worker-* zone b
expect no: worker-3

scale 2
wait 3m
show machines
expect 1: worker-* zone a
expect 1: worker-* zone b
