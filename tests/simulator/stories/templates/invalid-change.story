# A change that is invalid for a cluster reaches none, and undo takes it back.
start 1 workers
follow template
wait 2m
set template cluster.network.pods [10.50.0.0/16]
wait 10m
expect nothing
why template
expect some: invalid for demo
undo template
wait 1m
show conditions of template
expect some: Ready=True
