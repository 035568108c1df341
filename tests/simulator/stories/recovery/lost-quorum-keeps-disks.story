# With no quorum there can be no backup, so a restore stops the last member and keeps its disk.
start 0 workers and 3 control-plane
destroy cp-2
destroy cp-3
restore cluster
wait 30m
expect some: stop instance cp-1
expect no: delete instance cp-1
show etcd
expect some: the API is up
show conditions of site
expect some: InstanceKept
