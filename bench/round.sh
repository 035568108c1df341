#!/usr/bin/env bash
# One round of a benchmark. For `up`, it prints the milliseconds of `stockman up`, then of plain.sh.
# Usage, as root: round.sh STOCKMAN CACHE up | autoscaler SEED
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
  sealed 'start=$(date +%s%3N); '"$1 >'$work/log' 2>&1"'; echo $(($(date +%s%3N) - start))' ||
    { cat "$work/log" >&2; exit 1; }
  remove_cgroups
}

if [[ $3 == autoscaler ]]; then
  sealed "cd '$work'; bash '$here/autoscaler.sh' '$4'"
  exit
fi

# shellcheck disable=SC2016
timed '"$STOCKMAN" up'
timed "timeout 90 bash '$here/plain.sh' '$STOCKMAN_HOME/programs' '$work/plain'"
