# A machine whose agent still calls is never given up, though its provider says that it is gone.
start 2 workers and 3 control-plane
hide worker-1
wait 30m
expect nothing
why pool
reveal all
wait 3m
expect nothing

hide cp-2
wait 30m
expect nothing
reveal all
wait 3m
expect nothing

hide all
wait 30m
expect nothing
reveal all
wait 3m
expect nothing
