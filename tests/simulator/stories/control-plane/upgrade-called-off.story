# An upgrade stops at a member that never serves, and can then be called off.
start 1 workers and 3 control-plane
fault bad-image on
set cluster version "1.34"
wait 1h
expect exactly: back up, create machine, create instance, add etcd learner, promote etcd learner
why cluster
expect some: cp-4

set cluster version "1.33"
wait 3m
expect exactly: delete machine cp-4, remove etcd member cp-4, delete instance cp-4
show machines
expect exactly: cp-1 * Running, cp-2 * Running, cp-3 * Running, worker-1
