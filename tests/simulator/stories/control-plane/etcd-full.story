# A full etcd is compacted, then defragmented member by member, and then its alarm is disarmed.
start 0 workers and 3 control-plane
fill etcd
wait 3m
expect first: compact etcd
expect 3: defragment etcd
expect last: disarm etcd alarm
