# A freeze holds back an upgrade and a rollout, and not a repair.
start 2 workers
set cluster maintenance.freezes [{from: "2026-01-05"}]
set cluster version "1.34"
set pool machineType large
wait 20m
expect no: create instance, cordon
why cluster
expect some: freeze lasts through 2026-01-05
hang worker-1
wait 10m
expect some: reboot * worker-1
wait 1410m in turns of 10m
wait 15m
plan
expect nothing
