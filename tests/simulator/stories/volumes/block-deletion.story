# Deleting the Machine does not destroy an instance with a local volume until the user waives that.
start 2 workers
add local volume on worker-1
run 0 pods
delete worker-1
wait 20m
expect no: delete instance worker-1
why pool
expect some: volume disk of claim shop/orders

set pool discardVolumes true
wait 10m
expect some: delete instance worker-1
