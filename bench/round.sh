#!/usr/bin/env bash
# One measurement, in a new home and in namespaces of its own. It prints JSON.
# Usage, as root: round.sh STOCKMAN CACHE up | autoscaler SEED | consolidation SEED | backups | SUBJECT..., for a subject of stockman-bench
set -euo pipefail
export STOCKMAN=$1 STOCKMAN_CACHE=$2
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d /var/tmp/stockman-bench.XXXXXX)
export STOCKMAN_HOME=$work/home BENCH_CGROUP=stockman-bench-$$

# Whatever runs in here ends with it.
sealed() { unshare --net --mount --pid --fork --mount-proc --kill-child bash -ec "ip link set lo up; $1"; }

remove_cgroups() {
  local id
  id=$(sed -n 's/.*"id": "\(.*\)".*/\1/p' "$STOCKMAN_HOME/home.json" 2>/dev/null) || true
  find /sys/fs/cgroup/{,*/}{"$BENCH_CGROUP","stockman-${id:-none}"} -depth -type d -delete 2>/dev/null || true
}
trap 'remove_cgroups; rm -rf "$work"' EXIT

timed() {
  sync
  # shellcheck disable=SC2016 # expanded inside
  sealed 'start=$(date +%s%3N); '"$1 >'$work/log' 2>&1"'; echo $(($(date +%s%3N) - start))e-3; '"${2-}" ||
    { cat "$work/log" >&2; exit 1; }
  remove_cgroups
}
# The most that any such process has had resident, in MiB.
peak() {
  local pid
  for pid in $(pgrep -f "^[^ ]*stockman .*$1"); do cat "/proc/$pid/status"; done |
    awk '/VmHWM/ && $2 > most { most = $2 } END { if (most) print most / 1024 }'
}
export -f peak

case $3 in
  up)
    # shellcheck disable=SC2016
    product=$(timed '"$STOCKMAN" up' 'peak serve; peak agent')
    plain=$(timed "timeout 90 bash '$here/plain.sh' '$STOCKMAN_HOME/programs' '$work/plain'")
    # shellcheck disable=SC2086
    printf '{"up": [%s], "demoMemory": [%s], "agentMemory": [%s], "upFloor": [%s]}\n' $product "$plain"
    ;;
  autoscaler | consolidation) sealed "cd '$work'; bash '$here/$3.sh' '$4'" ;;
  backups) sealed "cd '$work'; bash '$here/backups.sh'" ;;
  *) sealed "'$STOCKMAN-bench' ${*:3}; exit" ;;
esac
