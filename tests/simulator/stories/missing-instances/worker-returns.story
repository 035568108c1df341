# A replaced worker whose instance returns is deleted, because it held no data.
start 2 workers
hide and freeze worker-1
wait 10m
reveal all
wait 3m
expect exactly: delete instance worker-1
show conditions of site
expect no: InstanceKept
