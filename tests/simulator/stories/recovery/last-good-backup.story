# A policy that keeps one backup keeps its last good one, however many damaged ones follow.
start 0 workers
create backuppolicy/own {spec: {directory: /backups, every: 1h, keep: 1}}
wait 10m
fault backups-spoiled on
wait 2h in turns of 20m
show backups
expect some: own Mon 00:02
show conditions of backuppolicy/own
expect some: Verified=False Damaged
fault backups-spoiled off
wait 20m
show backups
expect 1: own
