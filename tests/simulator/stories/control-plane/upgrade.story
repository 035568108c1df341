# An upgrade replaces the whole control plane before any worker, as its preview says.
start 2 workers and 3 control-plane
set cluster version "1.34"
plan
expect 5: replace
expect only: replace * [spec.version]
wait 15m
expect 3: create instance cp
expect 2: create instance worker
expect in order: delete instance cp, create machine worker
expect in order: create instance cp, create instance worker
