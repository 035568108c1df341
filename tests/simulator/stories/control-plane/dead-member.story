# A dead member is removed before its replacement is added.
start 0 workers and 3 control-plane
destroy cp-1
wait 3m
expect in order: remove etcd member cp-1, add etcd learner, promote etcd learner
