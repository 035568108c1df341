# It sleeps from one o'clock to three in Berlin, which is midnight to two here.
start 1 workers
set cluster hibernation.schedule [{start: "01:00", duration: 2h, timeZone: Europe/Berlin}]
wait 5m
show instances
expect exactly: cp-1 stopped
wait 110m in turns of 5m
expect nothing
wait 10m
show instances
expect exactly: cp-1 running, worker-2 running
