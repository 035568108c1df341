# Workers go, but for one that holds a volume. The control plane stops last, and nothing is repaired.
start 2 workers
add local volume on worker-1
wait 10s
set cluster hibernation.hibernated true
plan
expect some: update worker-1
expect some: delete worker-2
wait 5m
expect some: delete instance worker-2
expect no: delete instance worker-1, delete instance cp-1
show instances
expect exactly: cp-1 stopped, worker-1 stopped
why cluster
expect some: the cluster is hibernated
crash manager
wait 2h in turns of 10m
expect nothing

set cluster hibernation.hibernated false
wait 5m
expect 1: create instance
expect no: delete, reboot
show nodes
expect 2: Ready
expect no: cordoned
