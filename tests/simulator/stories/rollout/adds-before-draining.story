# A rollout adds a machine before it drains one.
start 2 workers
set pool machineType large
wait 5m
expect exactly:
  create machine, create instance, delete machine, cordon, evict, delete instance
  create machine, create instance, delete machine, cordon, evict, delete instance
