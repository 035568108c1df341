#!/bin/bash
# Runs as the guest's only job. /mnt holds the Debian package, a filled cache and two examples.
set -eux
export HOME=/root STOCKMAN_HOME=/var/lib/stockman STOCKMAN_CACHE=/var/cache/stockman
kubectl() { "$STOCKMAN_HOME/programs/bin/kubectl" --kubeconfig /root/demo.conf "$@"; }
trap 'stockman get all -o wide; tail -n 15 $STOCKMAN_HOME/logs/* $STOCKMAN_HOME/local/machines/*/root/var/log/stockman/*' ERR

test "$(grep -o ' - cgroup2\? ' /proc/self/mountinfo)" = ' - cgroup2 '
dpkg --install /mnt/stockman_*.deb
ln -s /mnt/programs "$STOCKMAN_CACHE"
systemctl enable --now stockman
until stockman get sites; do sleep 10; done
# A second worker is more than two emulated cores can carry.
sed "s/replicas: 2/replicas: 1/" /mnt/demo.yaml | stockman up --timeout 30m -f -
stockman kubeconfig demo >/root/demo.conf
kubectl apply -f /mnt/hello.yaml
kubectl set resources deployment/hello --limits memory=64Mi
kubectl rollout status deployment/hello --timeout 10m
test "$(kubectl exec deployment/hello -- cat /sys/fs/cgroup/memory.max)" = $((64 << 20))

systemctl stop stockman
kubectl exec deployment/hello -- wget -qO- http://hello
systemctl start stockman
until stockman get sites; do sleep 10; done
stockman down --yes
test -z "$(find /sys/fs/cgroup -maxdepth 1 -name 'stockman-*')"
set +x
echo "The guest has finished."
