# A broken etcd stops at the first control-plane machine, and `why` has its error.
start 2 workers and 3 control-plane
release broken-etcd
wait 5m in turns of 2s
expect 1: try new revision
expect in turn: try new revision, done
expect 1: roll back

# A restarted manager does not try again.
crash manager
wait 5m in turns of 2s
expect nothing
why cluster
expect some: rolled them back: a program exited: it is broken

release agent
wait 5m
plan
expect nothing
