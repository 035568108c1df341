# New keys take three rollouts, and the old key waits an hour for the pods' tokens.
start 1 workers
set cluster certificates.overlap 10m
set cluster certificates.keys 2
plan
wait 20m
get cluster status.keys.stage
wait 60m
get cluster status.keys.stage
show conditions of cluster
