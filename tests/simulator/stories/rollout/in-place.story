# Each worker is drained, upgraded and returned in turn. Its volume holds nothing up.
start 2 workers
add local volume on worker-1
set pool rollout.strategy InPlace
set cluster version "1.34"
plan
wait 15m
expect 2: try new revision on worker
expect in turn: drain worker, try new revision on worker, done on worker
expect no: create machine worker, delete machine worker
plan
expect nothing
