# Old machines are replaced in the window, each after its successor has joined.
start 2 workers
set cluster maintenance.windows [{start: "02:00", duration: 30m}]
set pool maxAge 1h
wait 110m in turns of 5m
expect no: worker
wait 30m
expect 2: delete instance worker
expect in turn: create instance worker, delete instance worker
