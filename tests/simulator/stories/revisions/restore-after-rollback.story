# A restore does not start from programs that were rolled back.
start 1 workers and 3 control-plane
release broken-etcd
wait 3m
restore cluster
wait 5m
show etcd
expect 3: voter
expect some: the API is up
