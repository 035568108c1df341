# A broken kubelet passes the control plane, which runs none, and stops at the first worker.
start 2 workers and 3 control-plane
release broken-kubelet
wait 5m in turns of 2s
expect 3: try new revision on cp
expect 1: try new revision on worker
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
