# Nothing is destroyed before a backup, and the last one is taken when nothing can write any more.
start 2 workers
delete namespace
wait 1m
expect 2: back up before deletion
expect first: back up before deletion
expect last: delete instance cp-1
show objects
expect no: cluster/demo, machine, credentials
restore deleted cluster
wait 3m
expect 3: create instance
expect no: erase
show etcd
expect some: the API is up
