# A worker whose new version fails goes back, and the next one is left alone.
start 2 workers
fault kubelet-1.34-broken on
set pool rollout.strategy InPlace
set cluster version "1.34"
wait 15m in turns of 2s
expect 1: try new revision on worker
expect 1: roll back
expect no: delete machine worker
why pool
expect some: rolled
show nodes
expect 2: Ready
expect no: cordoned
