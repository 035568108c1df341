# A preTerminate hook lets the drain happen and holds back the instance's deletion.
start 2 workers
set worker-1 lifecycleHooks.preTerminate [{name: backup, owner: storage-team}]
set worker-2 lifecycleHooks.preTerminate [{name: backup, owner: storage-team}]
scale 1
wait 5m
expect exactly: delete machine, cordon, evict
why pool
expect some: hook backup is set; storage-team must remove it

set worker-1 lifecycleHooks null
set worker-2 lifecycleHooks null
wait 1m
expect some: delete instance
