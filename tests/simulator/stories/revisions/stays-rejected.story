# A broken program stays rejected when the machine that tried it goes. Each request by a person
# gives it one more try.
start 2 workers and 3 control-plane
release broken-kubelet
wait 5m
expect some: roll back worker-1
delete worker-1
wait 5m in turns of 2s
expect no: update
why cluster
expect some: it is broken

annotate worker-2 stockman.dev/retry-revision true
wait 10m
expect 1: try new revision
annotate worker-3 stockman.dev/retry-revision true
wait 10m
expect 1: try new revision
