# Nothing is repaired while its cluster or its provider cannot be seen.
start 2 workers
fault cluster-unreachable on
break worker-1
wait 30m
expect nothing
why pool

start 2 workers
fault provider-unreachable on
break worker-1
wait 30m
expect nothing
why pool
