# Followers are defragmented first, and the leader only once it no longer leads.
start 0 workers and 3 control-plane
fragment etcd on cp-1
fragment etcd on cp-2
fragment etcd on cp-3
wait 3m
expect exactly: defragment, defragment, move etcd leadership, defragment etcd on cp-1
