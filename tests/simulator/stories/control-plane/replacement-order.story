# A member's replacement joins as a learner and is promoted. Leadership then moves, the old member
# is removed, and only then is its instance deleted. That holds for one member as for three.
start 0 workers
delete cp-1
wait 3m
expect exactly:
  create machine, create instance, add etcd learner, promote etcd learner
  move etcd leadership, remove etcd member cp-1, delete instance cp-1

start 0 workers and 3 control-plane
delete cp-1
wait 3m
expect exactly:
  create machine, create instance, add etcd learner, promote etcd learner
  move etcd leadership, remove etcd member cp-1, delete instance cp-1
