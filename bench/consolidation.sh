#!/usr/bin/env bash
# Simulated workers of three prices under a real scheduler. Half of 1,000 pods go, and this measures
# what the machines cost once they have stopped changing, and what happened on the way.
# Only round.sh runs it, inside namespaces that end with it. Usage: consolidation.sh SEED
set -euo pipefail
RANDOM=$1
export PATH=$STOCKMAN_HOME/programs/bin:$PATH KUBECONFIG=cluster.conf
cpus=(100 250 500 1000 2000) memories=(128 256 512 1024 2048 4096)
# By CPUs. Each type has 2 GiB for each of them, and the largest gives most for its price.
declare -A prices=([4]=50 [16]=190 [32]=360)
deployments=50 replicas=20 rest=60

admin() { kubectl --kubeconfig admin.conf -n packed "$@"; }
"$STOCKMAN" up --empty >up.log 2>&1 || { cat up.log >&2; exit 1; }
"$STOCKMAN" kubeconfig --admin >admin.conf
echo '{apiVersion: stockman.dev/v1alpha1, kind: Cluster, metadata: {name: packed}, spec: {site: sim, version: "1.34"}}' >fleet.yaml
for size in "${!prices[@]}"; do
  admin patch site sim --type json -p "[{op: add, path: /spec/machineTypes/-,
    value: {name: c$size, cpus: $size, memoryMiB: $((size * 2048)), price: ${prices[$size]}}}]" >/dev/null
  printf -- '---\n%s\n' "{apiVersion: stockman.dev/v1alpha1, kind: NodePool, metadata: {name: c$size},
    spec: {machineType: c$size, autoscaling: {max: 300, scaleDownAfter: 5s, consolidate: true}}}" >>fleet.yaml
done
"$STOCKMAN" up -f fleet.yaml >up.log 2>&1 || { cat up.log >&2; exit 1; }
"$STOCKMAN" kubeconfig packed >cluster.conf

cpu=0 memory=0
for number in $(seq "$deployments"); do
  own_cpu=${cpus[RANDOM % 5]} own_memory=${memories[RANDOM % 6]} labels="{app: app-$number}"
  cpu=$((cpu + own_cpu * replicas / 2)) memory=$((memory + own_memory * replicas / 2))
  cat <<END
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: app-$number}, spec: {replicas: $replicas,
 selector: {matchLabels: $labels}, template: {metadata: {labels: $labels}, spec: {containers:
 [{name: main, image: none, resources: {requests: {cpu: ${own_cpu}m, memory: ${own_memory}Mi}}}]}}}}
---
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: app-$number},
 spec: {selector: {matchLabels: $labels}, minAvailable: $((replicas / 2 - 2))}}
END
done >apps.yaml

await_ready_pods() {
  until [[ $(kubectl get deployments -o jsonpath='{.items[*].status.readyReplicas}' | tr ' ' '\n' |
    awk '{ sum += $1 } END { print sum + 0 }') == "$1" ]]; do sleep 2; done
}
cost() { admin get cluster packed -o jsonpath='{.status.cost}'; }
machines() { admin get machines -o name; }
await_rest() {
  local seen='' since now
  while now=$(machines); [[ $now != "$seen" ]] || ((SECONDS - since < rest)); do
    [[ $now == "$seen" ]] || { seen=$now since=$SECONDS; echo "${SECONDS}s: cost $(cost)" >&2; }
    ((SECONDS < 2400)) || { echo "the machines never stop changing" >&2; exit 1; }
    sleep 2
  done
}

kubectl create --validate=false -f apps.yaml >/dev/null
await_ready_pods $((deployments * replicas))
before=$(cost)
# The ReplicaSets count their own pods, whatever the budgets and the drains believe.
kubectl get replicasets --watch-only -o jsonpath='{.status.readyReplicas}{"\n"}' >ready.seen &
kubectl scale deployments --all --replicas $((replicas / 2)) >/dev/null
await_rest
await_ready_pods $((deployments * replicas / 2))
after=$(cost)
admin get machines --watch-only --output-watch-events -o jsonpath='{.type}{"\n"}' >machines.seen &
sleep $((2 * rest))

# No packing beats the totals at the best price for a CPU, even with parts of machines.
bound=$(awk "BEGIN { print ($cpu / 1000 > $memory / 2048 ? $cpu / 1000 : $memory / 2048) * ${prices[32]} / 32 }")
[[ -s ready.seen ]]
printf '{"costBefore": [%s], "costAfter": [%s], "costBound": [%s], "brokenBudgets": [%s], "lateChanges": [%s]}\n' \
  "$before" "$after" "$bound" "$(awk -v least=$((replicas / 2 - 2)) '$1 + 0 < least' ready.seen | wc -l)" \
  "$(grep -cE 'ADDED|DELETED' machines.seen || true)"
