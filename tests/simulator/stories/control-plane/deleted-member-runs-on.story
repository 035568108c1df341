# A member that a user deleted is kept running until its replacement serves.
start 0 workers
fault bad-image on
delete cp-1
wait 30m
expect exactly: create machine, create instance, add etcd learner, promote etcd learner
power off cp-1
wait 1m
expect exactly: start instance cp-1
