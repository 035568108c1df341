# What is kept of a deleted cluster goes after 7 days, or at once when it is purged.
start 0 workers
delete cluster
wait 1m
wait 167h in turns of 1h
expect nothing
wait 2h in turns of 1h
expect some: erase backups
show backups
expect nothing

start 0 workers
purge cluster
wait 1m
expect no: back up
show backups
expect nothing
