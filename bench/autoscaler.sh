#!/usr/bin/env bash
# Simulated workers under a real scheduler: the seconds from starting kubectl until its pod has a Machine,
# then a burst's lower bound and the machines that it ordered.
# Only round.sh runs it, inside namespaces that end with it. Usage: autoscaler.sh SEED
set -euo pipefail
RANDOM=$1
export PATH=$STOCKMAN_HOME/programs/bin:$PATH KUBECONFIG=cluster.conf
cpus=(100 250 500 1000 2000) memories=(128 256 512 1024 2048 4096)

"$STOCKMAN" up -f - >up.log 2>&1 <<END || { cat up.log >&2; exit 1; }
{apiVersion: stockman.dev/v1alpha1, kind: Cluster, metadata: {name: burst}, spec: {site: sim, version: "1.34"}}
---
{apiVersion: stockman.dev/v1alpha1, kind: NodePool, metadata: {name: workers},
 spec: {machineType: custom-8-16384, autoscaling: {max: 500}}}
END
"$STOCKMAN" kubeconfig burst >cluster.conf
"$STOCKMAN" kubeconfig --admin >admin.conf

now() { echo $((${EPOCHREALTIME/./} / 1000)); }
stamped() { while read -r line; do echo "$(now) $line"; done; }
pod() {
  cpu=$((cpu + $2)) memory=$((memory + $3))
  echo "--- {apiVersion: v1, kind: Pod, metadata: {name: $1}, spec: {containers:" \
    "[{name: main, image: none, resources: {requests: {cpu: ${2}m, memory: ${3}Mi}}}]}}" | sed 's/ /\n/'
}
settle() { until [[ -z $(kubectl get pods --field-selector spec.nodeName= -o name) ]]; do sleep 2; done; }

kubectl --kubeconfig admin.conf -n burst get machines --watch-only -o name | stamped >machines.seen &
cpu=0 memory=0
pod first 100 128 >first.yaml
sleep 5
start=$(now)
kubectl create --validate=false -f first.yaml >/dev/null
settle
delay=$(($(awk '/workers/ { print $1; exit }' machines.seen) - start))e-3

for number in {1..1000}; do
  pod "pod-$number" "${cpus[RANDOM % 5]}" "${memories[RANDOM % 6]}"
done >burst.yaml
kubectl create --validate=false -f burst.yaml >/dev/null
settle
# No packing beats the totals over a whole machine, even with no DaemonSet on it.
by_cpu=$(((cpu + 7999) / 8000)) by_memory=$(((memory + 16383) / 16384))
printf '{"untilMachine": [%s], "bound": [%s], "ordered": [%s]}\n' "$delay" \
  $((by_cpu > by_memory ? by_cpu : by_memory)) "$("$STOCKMAN" get machines -o name | grep -c workers)"
