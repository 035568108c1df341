# A paused pool keeps its revision until it is resumed.
start 2 workers and 3 control-plane
set pool paused true
release agent
wait 5m in turns of 2s
expect 3: try new revision on cp
expect in turn: try new revision, done
expect no: worker

set pool paused false
wait 5m in turns of 2s
expect 2: try new revision on worker
expect in turn: try new revision, done
expect no: cp
