# A client of a removed API holds an upgrade up until it has gone.
start 2 workers
fault old-client on
set cluster version "1.34"
wait 10m
expect no: create
why cluster
expect some: which 1.34 removes
fault old-client off
wait 15m
expect 1: create instance cp
