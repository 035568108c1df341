# An upgrade, a rotation and a restore each wait for a backup.
start 0 workers
fault backups-unreachable on
set cluster version "1.34"
wait 20m
expect nothing
why cluster
fault backups-unreachable off
wait 10m
expect first: back up before upgrade
restore cluster
wait 3m
expect first: back up before restore
restore namespace
wait 1m
expect exactly: back up before restore, restore namespace shop, start pods in namespace shop
set cluster certificates.authority 2
wait 1m
expect first: back up before rotation
