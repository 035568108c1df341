# Replacements wait for a maintenance window, in that window's own time zone.
# A story begins on a Monday at 00:00 UTC, and 20:00 on Sunday in New York is an hour later.
start 2 workers
set pool rollout.windows [{days: [Sun], start: "20:00", duration: 2h, timeZone: America/New_York}]
set pool machineType large
wait 55m
expect nothing
why pool
expect some: maintenance window
wait 8m
expect first: 01:00:00
