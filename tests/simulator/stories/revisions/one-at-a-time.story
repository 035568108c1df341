# A release reaches the control plane and then the workers, one machine at a time, as `plan` says.
start 2 workers and 3 control-plane
release agent
wait 1s in turns of 1s
plan
expect 5: update
wait 5m in turns of 2s
expect in turn: try new revision, done
expect 3: try new revision on cp
expect 2: try new revision on worker
expect in order: done on cp, try new revision on worker
expect only: try new revision, done, move etcd leadership
plan
expect nothing
