# Taking a pool out of the template drains and deletes its machines, as the plan says.
start 2 workers
keep 0 pods available
follow template
wait 2m
set template pools []
plan
expect exactly: delete worker-1, delete worker-2
wait 10m
expect in order: evict, delete instance
show machines
expect exactly: cp-1
