# Labels are added to Nodes and taken off them without replacing a machine.
start 2 workers
set pool labels {team: x}
wait 1m
expect nothing
show nodes
expect 2: team=x

set pool labels null
wait 1m
expect nothing
show nodes
expect no: team
