# A preDrain hook holds back the drain, and `why` names it and its owner.
start 2 workers
set worker-1 lifecycleHooks.preDrain [{name: backup, owner: storage-team}]
set worker-2 lifecycleHooks.preDrain [{name: backup, owner: storage-team}]
scale 1
wait 5m
expect exactly: delete machine
why pool
expect some: hook backup is set; storage-team must remove it

set worker-1 lifecycleHooks null
set worker-2 lifecycleHooks null
wait 1m
expect some: delete instance
