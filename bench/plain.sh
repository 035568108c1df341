#!/usr/bin/env bash
# The floor for `up`: starts the same programs with no manager, and ends when two nodes are Ready.
# It starts everything as early as it can, the store included, and skips enrolment, CRDs and DNS.
# Only round.sh runs it, inside namespaces that end with it. Usage: plain.sh PROGRAMS FOLDER
set -euo pipefail
programs=$1 work=$2
export PATH=$programs/bin:$PATH
api=10.9.0.1

pause_until() { until "$@" >/dev/null 2>&1; do sleep 0.05; done; }
ask() { curl -sf --cacert "$work/ca.crt" --cert "$work/all.crt" --key "$work/all.key" "$@"; }
listens() { : <"/dev/tcp/127.0.0.1/$1"; }

control_plane() {
  local name=$1 etcd=$2 port=$3
  shift 3
  etcd --data-dir "$name" --cert-file all.crt --key-file all.key --log-level warn \
    --listen-client-urls "https://127.0.0.1:$etcd" --advertise-client-urls "https://127.0.0.1:$etcd" \
    --listen-peer-urls "http://127.0.0.1:$((etcd + 1))" &>"$name-etcd.log" &
  pause_until listens "$etcd"
  kube-apiserver --secure-port "$port" --advertise-address $api --authorization-mode Node,RBAC \
    --etcd-servers "https://127.0.0.1:$etcd" --etcd-cafile ca.crt --client-ca-file ca.crt \
    --tls-cert-file all.crt --tls-private-key-file all.key --service-cluster-ip-range 10.96.0.0/16 \
    --service-account-key-file all.crt --service-account-signing-key-file all.key \
    --service-account-issuer https://plain &>"$name-apiserver.log" &
  cat >"$name.conf" <<END
{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: c}}],
 clusters: [{name: c, cluster: {server: "https://$api:$port", certificate-authority: $work/ca.crt}}],
 users: [{name: c, user: {client-certificate: $work/all.crt, client-key: $work/all.key}}]}
END
  pause_until ask "https://$api:$port/readyz"
  local common=(--kubeconfig "$name.conf" --leader-elect=false --secure-port 0 --kube-api-qps 200 --kube-api-burst 400)
  kube-controller-manager "${common[@]}" "$@" &>"$name-controllers.log" &
  [[ $name == store ]] || kube-scheduler "${common[@]}" &>scheduler.log &
  touch "$name.up"
}

join_cgroups() {
  local top group file
  for top in /sys/fs/cgroup/{,*/}; do
    [[ -e $top/cgroup.procs && ! -L ${top%/} ]] || continue
    group=$top$BENCH_CGROUP/$1
    mkdir -p "$group"
    if [[ $top == /sys/fs/cgroup/ ]]; then
      for file in "$top"{.,"$BENCH_CGROUP"}/cgroup.subtree_control; do echo '+cpu +cpuset +memory +pids' >"$file"; done
      echo 0 >"$group/cgroup.procs"
      return
    fi
    if [[ -e $top/cpuset.cpus ]]; then
      for file in {..,.}/cpuset.{cpus,mems}; do cat "$top/${file#*/}" >"$group/$file"; done
    fi
    echo 0 >"$group/cgroup.procs"
  done
}

node() {
  local number=$1 dir=$work/node$1 name value kind options target
  hostname "node$number"
  mkdir -p "$dir"/{cni,lib,log,sysctl}
  for name in run var/lib var/log; do
    mkdir -p "$dir/$name" && mount --bind "$dir/$name" "/$name"
  done
  # The kubelet would otherwise write these on the host.
  mount --bind -o ro /proc/sys/kernel /proc/sys/kernel
  mount --bind -o ro /proc/sys/vm /proc/sys/vm
  for name in vm/{overcommit_memory=1,panic_on_oom=0} kernel/{panic=10,panic_on_oops=1,keys/root_max{keys=1000000,bytes=25000000}}; do
    value=$dir/sysctl/${name//\//.}
    echo "${name#*=}" >"$value" && mount --bind "$value" "/proc/sys/${name%=*}"
  done
  [[ ! -e /dev/kmsg ]] || mount --bind /dev/null /dev/kmsg
  while read -r _ target kind options _; do
    umount "$target" && mount -t "$kind" -o "${options//name=/none,name=}" none "$target"
  done <<<"$(grep -E '^\S+ /sys/fs/cgroup\S* cgroup2? ' /proc/mounts)"
  if [[ -e /sys/fs/cgroup/cgroup.procs ]]; then
    mkdir /sys/fs/cgroup/init && echo 0 >/sys/fs/cgroup/init/cgroup.procs
  fi

  echo '{"cniVersion": "1.0.0", "name": "p", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.244.'"$number"'.0/24"}}]}' >"$dir/cni/10.conflist"
  cat >"$dir/containerd.toml" <<END
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "$dir/opt"
[plugins."io.containerd.grpc.v1.cri"]
restrict_oom_score_adj = true
cni = {bin_dir = "$programs/cni", conf_dir = "$dir/cni"}
END
  cat >"$dir/kubelet.yaml" <<END
---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, failSwapOn: false, oomScoreAdj: 0,
 tlsCertFile: $work/all.crt, tlsPrivateKeyFile: $work/all.key, makeIPTablesUtilChains: false,
 volumePluginDir: $dir/plugins, imageGCHighThresholdPercent: 100, evictionHard: {nodefs.available: 200Mi}}
END
  export LD_LIBRARY_PATH=$programs/lib
  containerd --config "$dir/containerd.toml" &
  pause_until test -S /run/containerd/containerd.sock
  ctr -n k8s.io images import "$programs/images.tar"
  pause_until test -e "$work/cluster.up"
  kube-proxy --kubeconfig "$work/cluster.conf" --proxy-mode nftables --conntrack-max-per-core 0 --oom-score-adj 0 &
  kubelet --config "$dir/kubelet.yaml" --kubeconfig "$work/cluster.conf" --node-ip "10.9.0.1$number"
}

two_ready() { [[ $(ask "https://$api:6443/api/v1/nodes" | grep -c '"reason": "KubeletReady"') == 2 ]]; }

mkdir -p "$work" && cd "$work"
key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
openssl req -x509 "${key[@]}" -subj /CN=ca -keyout ca.key -out ca.crt
openssl req -x509 "${key[@]}" -subj /O=system:masters/CN=all -keyout all.key -out all.crt -CA ca.crt -CAkey ca.key \
  -addext "subjectAltName=IP:127.0.0.1,IP:$api"
ip link add nodes up type bridge
ip address add $api/24 dev nodes

control_plane cluster 2379 6443 --allocate-node-cidrs --cluster-cidr 10.244.0.0/16 &
control_plane store 2479 6543 --controllers garbagecollector,namespace &
export -f node pause_until
export programs work
for number in 1 2; do
  (
    touch "net$number" && unshare --net="net$number" true
    ip link add "node$number" up master nodes type veth peer name eth0 netns "$work/net$number"
    nsenter --net="net$number" sh -c "ip link set lo up; ip link set eth0 up; ip address add 10.9.0.1$number/24 dev eth0"
    join_cgroups "node$number"
    exec nsenter --net="net$number" unshare --mount --uts --ipc --cgroup bash -euc "node $number"
  ) &>"node$number.log" &
done
pause_until test -e cluster.up -a -e store.up
pause_until two_ready
