# A restored API server takes writes before the manager has seen it. The next restore keeps them.
start 0 workers
fault cluster-unreachable on
restore cluster
wait 80s
expect last: create instance cp-2
restore cluster
wait 10m
expect some: stop instance cp-2
expect no: delete instance cp-2
