# Instances of an earlier epoch of the store are adopted, and one of a later epoch stops everything.
# The store's own epoch is 2.
start 2 workers
tag instances with epoch 1
crash manager
wait 20m
expect exactly: adopt instance, adopt instance, adopt instance

tag instances with epoch 3
scale 0
wait 20m
expect nothing
why cluster
expect some: restored copy
