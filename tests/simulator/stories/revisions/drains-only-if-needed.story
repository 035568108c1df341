# A worker is drained for a release only if its pods would stop, and it is uncordoned afterwards.
start 2 workers and 3 control-plane
release agent
wait 10m
expect no: cordon, evict
show pods
expect exactly: web-1 Running, web-2 Running
plan
expect nothing

release shim
wait 10m
expect in turn: cordon, try new revision on worker, uncordon
show pods
expect no: web-1, web-2
show nodes
expect no: cordoned
plan
expect nothing
