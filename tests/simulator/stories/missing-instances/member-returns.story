# A replaced etcd member whose instance returns is kept until a person names it.
start 1 workers and 3 control-plane
hide and freeze cp-2
wait 10m
expect some: promote etcd learner
show machines
expect no: cp-2

reveal all
wait 1h
expect nothing
show conditions of site
expect some: InstanceKept: * it may hold etcd's data

annotate site stockman.dev/discard-instances uid:cp-2
wait 2m
expect exactly: delete instance cp-2
show conditions of site
expect no: InstanceKept
