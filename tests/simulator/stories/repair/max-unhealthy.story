# Nothing is repaired while more machines are unhealthy than maxUnhealthy allows.
start 4 workers
expect some: worker-1 in zone a, * worker-3 in zone b
set pool repair.maxUnhealthy 49%
hang worker-1
hang worker-3
wait 20m
expect nothing
why pool
expect some: 2 machines are unhealthy and maxUnhealthy is 1

set pool repair.maxUnhealthy 50%
wait 2m
expect exactly: reboot instance, reboot instance
