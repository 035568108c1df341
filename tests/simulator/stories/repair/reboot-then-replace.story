# A reboot is tried before a replacement, and pods on a dead Node block neither.
start 2 workers
hang worker-1
wait 30m
expect exactly: reboot instance worker-1

break worker-1
wait 20m
expect first: reboot instance worker-1, delete machine worker-1
expect in order: evict, delete instance worker-1

# A stopped instance is only started.
power off worker-2
wait 20m
expect exactly: start instance worker-2
