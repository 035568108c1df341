# When all machines go silent and missing at once, the Site is at fault, and none is replaced.
start 2 workers and 3 control-plane
hide and freeze all
wait 1h
expect nothing
show conditions of site
expect some: ManyMissing

reveal all
wait 3m
expect nothing
show machines
expect exactly: cp-1, cp-2, cp-3, worker-1, worker-2
