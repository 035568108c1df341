#!/usr/bin/env bash
# Backs up a volume of random data, rewrites a hundredth of it, and backs it up again. It does so with
# 200 MiB and with 2 GiB, each in a new home. Only round.sh runs it, inside namespaces that end with it.
set -euo pipefail
export PATH=$STOCKMAN_HOME/programs/bin:$PATH KUBECONFIG=cluster.conf
page=8192

stored_mib() { du -sb backups/bench.* | awk '{ print $1 / 1048576 }'; }
in_pod() { kubectl exec -i database -- sh -ec "$1"; }

# Prints the MiB that each backup added, the seconds that each took, and the manager's peak MiB.
measure() {
  local mib=$1 pages=$(($1 * 1048576 / page)) pid first began took=()
  "$STOCKMAN" up -f - >up.log 2>&1 <<END || { cat up.log >&2; exit 1; }
{apiVersion: stockman.dev/v1alpha1, kind: Cluster, metadata: {name: bench}, spec: {site: local, version: "1.34"}}
---
{apiVersion: stockman.dev/v1alpha1, kind: NodePool, metadata: {name: workers}, spec: {replicas: 1, machineType: small}}
---
{apiVersion: stockman.dev/v1alpha1, kind: BackupPolicy, metadata: {name: bench}, spec: {directory: $PWD/backups, every: "0"}}
END
  "$STOCKMAN" kubeconfig bench >cluster.conf
  kubectl create -f - >/dev/null <<END
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
 spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: $((mib * 5 / 4))Mi}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: database}, spec: {terminationGracePeriodSeconds: 0,
 volumes: [{name: data, persistentVolumeClaim: {claimName: data}}],
 containers: [{name: main, image: "localhost/stockman/busybox:builtin", command: [sleep, 1d],
               volumeMounts: [{name: data, mountPath: /data}]}]}}
END
  kubectl wait --for=condition=Ready pod/database --timeout 3m >/dev/null
  in_pod "dd if=/dev/urandom of=/data/table bs=1M count=$mib conv=fsync 2>/dev/null" </dev/null

  # A peak from starting up would hide the backups' own.
  pid=$(pgrep -f '^[^ ]*stockman .*serve')
  echo 5 >"/proc/$pid/clear_refs"
  back_up() {
    began=$EPOCHREALTIME
    "$STOCKMAN" backup create bench >/dev/null
    took+=("$(awk "BEGIN { print $EPOCHREALTIME - $began }")")
  }
  back_up
  first=$(stored_mib)
  shuf -i "0-$((pages - 1))" -n $((pages / 100)) |
    in_pod "while read -r at; do dd if=/dev/urandom of=/data/table bs=$page seek=\$at count=1 conv=notrunc 2>/dev/null; done; sync /data/table"
  back_up
  "$STOCKMAN" backup verify bench >/dev/null
  echo "$first $(awk "BEGIN { print $(stored_mib) - $first }") ${took[*]} $(awk '/VmHWM/ { print $2 / 1024 }' "/proc/$pid/status")"
  "$STOCKMAN" down --yes >/dev/null 2>&1
  rm -r backups
}

measure 200 >small
measure 2048 >large
read -r _ _ _ _ small_memory <small
read -r first second first_seconds second_seconds memory <large
printf '{"firstBackupMiB": [%s], "secondBackupMiB": [%s], "firstBackupSeconds": [%s], "secondBackupSeconds": [%s],
  "backupMemorySmall": [%s], "backupMemoryLarge": [%s], "backupMemoryGrowth": [%s]}\n' "$first" "$second" \
  "$first_seconds" "$second_seconds" "$small_memory" "$memory" "$(awk "BEGIN { print $memory - $small_memory }")"
