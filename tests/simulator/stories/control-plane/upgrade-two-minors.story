# An upgrade over two minors takes the workers through the one between.
start 1 workers
set cluster version "1.35"
wait 30m
expect 2: create instance cp
expect in turn: create instance cp, create instance worker
get cluster status.foundation.version
expect some: 1.35*
