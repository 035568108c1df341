# A leak replaces every machine. A paused pool keeps it open, and the old key still goes in an hour.
start 1 workers
set pool paused true
annotate cluster stockman.dev/leak today
wait 80m
get cluster status.keys.stage
why cluster
set pool paused false
wait 10m
get cluster status.leak.closed
