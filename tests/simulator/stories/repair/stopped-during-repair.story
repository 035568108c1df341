# A machine that is found stopped in the middle of its repair is started and kept.
start 2 workers
hang worker-1
wait until worker-1 has annotation stockman.dev/repaired-boot
power off worker-1
crash manager
wait 20m
expect exactly: start instance worker-1
