# A cluster that is deleted in its sleep wakes for its last backup.
start 1 workers
set cluster hibernation.hibernated true
wait 5m
delete cluster
wait 10m
expect some: delete instance cp-1
show backups
expect some: before delet*
