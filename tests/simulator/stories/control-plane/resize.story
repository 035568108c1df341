# The control plane changes size, and stays spread over the zones.
start 0 workers and 3 control-plane
set cluster controlPlane.replicas 5
wait 5m
show machines
expect 5: cp
expect 3: zone a
show etcd
expect 5: voter

set cluster controlPlane.replicas 3
wait 5m
show machines
expect 3: cp
expect 2: zone a
show etcd
expect 3: voter

set cluster controlPlane.replicas 1
wait 5m
show machines
expect exactly: zone a
show etcd
expect 1: voter
