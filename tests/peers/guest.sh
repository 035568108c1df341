#!/usr/bin/env bash
# Makes a small Debian with systemd, and unpacks a QEMU for it. Usage, as root: guest.sh FOLDER
set -euo pipefail
mkdir -p "$1" && cd "$1"
[[ ! -e disk.img ]] || exit 0

# Not installed, since apt may want to remove another QEMU's tools for it.
mkdir -p qemu
mapfile -t lacking < <(apt-get install --simulate --no-install-recommends qemu-system-x86 | awk '$1 == "Inst" { print $2 }')
(cd qemu && apt-get download -qq qemu-system-{x86,common,data} seabios "${lacking[@]}")
for package in qemu/*.deb; do dpkg -x "$package" qemu && rm "$package"; done

rm -rf root && mkdir -p root/etc/tiny-initramfs
printf '%s\n' AUTO_MODULES=no MICROCODE=no INCLUDE_MODULES=virtio_pci,virtio_blk,crc32c_generic,ext4 \
  >root/etc/tiny-initramfs/tiny-initramfs.conf
# The packages' scripts run as root, so they see none of the host's processes, /proc, /sys or /dev.
unshare --mount --pid --ipc --uts --fork --kill-child \
  mmdebstrap --mode=root --skip=chroot/mount,check/empty --variant=essential \
  --include=systemd-sysv,udev,kmod,linux-image-amd64,tiny-initramfs,iproute2 bookworm root
echo '/dev/vdb /mnt ext4 defaults 0 0' >root/etc/fstab
cp root/boot/initrd.img-* initrd && cp root/boot/vmlinuz-* kernel
mke2fs -q -t ext4 -d root draft.img 16G
mv draft.img disk.img
rm -r root
