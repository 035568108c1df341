#!/usr/bin/env bash
# Runs one host's real libvirtd and QEMU, with all their files in FOLDER. Usage, in a test's namespaces:
# libvirtd.sh FOLDER [ARGUMENT...]. Its socket is FOLDER/run/libvirt/libvirt-sock, and FOLDER/etc lies over /etc.
set -euo pipefail
[[ -n ${IN_OWN_MOUNTS:-} ]] || IN_OWN_MOUNTS=1 exec unshare --mount --propagation slave "$0" "$@"
guest=$(realpath "$(dirname "$0")/../../target/guest")
mkdir -p "$1" && cd "$1" && shift
mkdir -p etc/libvirt etc-work run/libvirt lib/libvirt/images log/libvirt/qemu cache

[[ -d etc/libvirt/nwfilter ]] || cp -r "$guest/hypervisor/usr/share/libvirt/nwfilter" etc/libvirt

# The overlay's options cannot hold every path.
mount --bind . /mnt
mount -t overlay -o "lowerdir=$guest/hypervisor/usr:/usr" overlay /usr
mount -t overlay -o lowerdir=/etc,upperdir=/mnt/etc,workdir=/mnt/etc-work overlay /etc
mount --rbind run /run
for folder in lib log cache; do mount --bind "$folder" "/var/$folder"; done
# It then sees this namespace's links, and none of the host's cgroups.
mount -t sysfs sysfs /sys
# A nested /dev/kvm can open and yet be too slow to boot anything.
grep -qw 'vmx\|svm' /proc/cpuinfo || [[ ! -e /dev/kvm ]] || mount --bind /dev/null /dev/kvm

grep -q libvirt-qemu /etc/passwd || echo libvirt-qemu:x:64055:64055::/:/bin/false >>/etc/passwd
grep -q libvirt-qemu /etc/group || echo libvirt-qemu:x:64055: >>/etc/group
printf '%s\n' 'user="root"' 'group="root"' 'cgroup_controllers=[]' 'namespaces=[]' 'security_driver="none"' \
  'remember_owner=0' >/etc/libvirt/qemu.conf
printf '%s\n' 'auth_unix_rw="none"' 'auth_unix_ro="none"' 'listen_addr="127.0.0.1"' >/etc/libvirt/libvirtd.conf

[[ -S /run/libvirt/virtlogd-sock ]] || virtlogd --daemon
exec libvirtd "$@"
