# A sick member is rebooted, and replaced only if that does not help.
start 0 workers and 3 control-plane
hang cp-2
wait 20m
expect exactly: reboot instance cp-2

start 0 workers and 3 control-plane
break cp-2
wait 20m
expect first: reboot instance cp-2, delete machine cp-2
expect some: promote etcd learner
