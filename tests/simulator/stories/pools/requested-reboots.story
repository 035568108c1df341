# Requested reboots drain first and take turns, even across a crash of the manager.
start 2 workers
reboot worker-1
reboot worker-2
crash manager
wait 5m
expect in turn: cordon, reboot instance, uncordon
expect 2: reboot instance
expect only: cordon, evict, reboot instance, uncordon
