# A cluster takes the newest patch of its minor version by itself, and only in its window.
start unbuilt with seed 0
set cluster version "1.33.2"
scale 1
wait 2m
set cluster version "1.33"
set cluster maintenance {autoPatch: true, windows: [{start: "01:00", duration: 10m}]}
wait 50m in turns of 5m
expect no: create instance
show conditions of cluster
expect some: Patched=False * maintenance window
expect some: Ready=True
wait 20m
expect in order: create instance cp-2, create instance worker-2
get cluster status.foundation.version
expect some: 1.33.4
