# While no backup can be taken, a deletion destroys nothing and says why.
start 1 workers
fault backups-unreachable on
delete cluster
wait 30m
expect nothing
why cluster
expect some: last backup cannot be taken
expect some: --use-latest-backup
fault backups-unreachable off
wait 10m
expect in order: back up before deletion, delete instance cp-1
