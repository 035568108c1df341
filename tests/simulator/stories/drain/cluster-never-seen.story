# A Node is not taken for empty just because its cluster has never been seen.
start unbuilt with seed 0
fault cluster-unreachable on
scale 2
wait 2m
scale 1
wait 5m
expect exactly: delete machine

fault cluster-unreachable off
wait 2m
expect in order: cordon, delete instance
