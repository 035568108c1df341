# Members are changed even though etcd is slow to answer.
start 1 workers
fault slow-etcd on
set cluster controlPlane.replicas 3
wait 5m
show etcd
expect 3: voter
