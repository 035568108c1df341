# A cluster's only control-plane machine is waited for, however long it is missing.
start 2 workers
hide and freeze cp-1
wait 2h
expect nothing
why cluster
reveal all
wait 3m
expect nothing
