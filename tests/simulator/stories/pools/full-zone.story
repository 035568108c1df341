# A machine that its zone has no room for goes to the next zone, and stays there.
start 2 workers
fault zone-a-full on
scale 4
wait 3m
expect 2: create instance * in zone b
show nodes
expect 4: Ready
wait 10m
expect nothing
