# New machines that keep failing are tried less and less often, and after five no more.
start 0 workers
set pool repair.startupTimeout 20s
fault bad-image on
scale 1
wait 5m
expect 3: delete machine
wait 4m
expect 1: delete machine
wait 21m
expect 1: delete machine
why pool
expect some: 5 new machines in a row failed

# Once a machine has joined, the count starts again.
fault bad-image off
delete worker-6
wait 3m
fault bad-image on
scale 2
wait 3m
expect some: delete machine
