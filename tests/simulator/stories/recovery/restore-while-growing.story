# A Machine that was ordered for the old etcd goes with it, though it had no instance yet.
start 0 workers
set cluster controlPlane.replicas 3
restore cluster
wait 10m
expect in order: delete machine demo-master-*-2, restore volumes, create machine cp-2
expect no: create instance demo-master-*-2
show etcd
expect 3: is a voter
