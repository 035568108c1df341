# A component that exits now and then, and is started again, causes no repair.
start 0 workers
wait 10m in turns of 10m
crash component on cp-1
wait 1m
expect nothing
wait 10m in turns of 10m
crash component on cp-1
wait 1m
expect nothing
wait 10m in turns of 10m
crash component on cp-1
wait 1m
expect nothing
