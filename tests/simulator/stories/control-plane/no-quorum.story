# Without a quorum nothing is made, removed or rebooted, and `why` points to a restore.
start 0 workers and 3 control-plane
destroy cp-2
destroy cp-3
wait 30m
expect nothing
why cluster
expect some: no quorum
expect some: stockman restore
