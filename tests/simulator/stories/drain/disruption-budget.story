# A blocked drain names its pod and its PodDisruptionBudget, and only a drainTimeout ends it.
start 2 workers
keep 2 pods available
scale 1
wait 10m
expect no: delete instance
why pool
expect some: pod shop/web
expect some: disruption budget web

set pool drainTimeout 15m
wait 4m
expect no: delete instance
wait 2m
expect some: delete instance
