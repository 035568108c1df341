#!/usr/bin/env bash
# Makes a stand-in for Debian 13's genericcloud image, which tests cannot download, and unpacks QEMU and libvirt
# to run it. It installs nothing on the host. Usage, as root: guest.sh FOLDER
set -euo pipefail
mkdir -p "$1" && cd "$1"

if [[ ! -d hypervisor ]]; then
  wanted=(qemu-system-x86 libvirt-daemon libvirt-daemon-driver-qemu libvirt-clients dnsmasq-base iptables)
  mapfile -t lacking < <(apt-get install --simulate --no-install-recommends "${wanted[@]}" | awk '$1 == "Inst" { print $2 }')
  rm -rf debs && mkdir debs
  (cd debs && apt-get download -qq "${wanted[@]}" qemu-system-{common,data} qemu-utils/bookworm seabios ipxe-qemu libvirt-daemon-config-nwfilter "${lacking[@]}")
  for package in debs/*.deb; do dpkg -x "$package" debs/all; done
  # Debian has merged these into /usr, which is all that the tests lay over the host's.
  for folder in bin lib sbin; do [[ ! -d debs/all/$folder ]] || cp -a "debs/all/$folder" debs/all/usr; done
  for program in iptables ip6tables ebtables; do ln -s xtables-nft-multi "debs/all/usr/sbin/$program"; done
  mv debs/all hypervisor && rm -r debs
fi
[[ ! -e debian.qcow2 ]] || exit 0

# The official image has each of these. It has no nftables, no conntrack and no guest agent, so neither does this.
packages=(
  apparmor ca-certificates cloud-guest-utils cloud-init cloud-initramfs-growroot curl dbus e2fsprogs grub-common
  grub-pc-bin initramfs-tools iproute2 iptables kmod libpam-systemd linux-image-cloud-amd64 linux-sysctl-defaults
  netbase netplan.io openssh-server procps sudo systemd-resolved systemd-sysv systemd-timesyncd udev
  unattended-upgrades zstd
)
rm -rf root
# The packages' scripts run as root, so they see none of the host's processes, /proc, /sys or /dev.
isolated() { unshare --mount --pid --ipc --uts --fork --kill-child "$@"; }
isolated mmdebstrap --mode=root --skip=chroot/mount --variant=apt --include="${packages[*]}" trixie root

echo 'LABEL=root / ext4 rw,errors=remount-ro,x-systemd.growfs 0 1' >root/etc/fstab
echo uninitialized >root/etc/machine-id
ln -sf ../run/systemd/resolve/stub-resolv.conf root/etc/resolv.conf
rm -f root/etc/hostname root/etc/ssh/ssh_host_*
# It must not look for a cloud's metadata service, or for updates.
echo 'datasource_list: [NoCloud, None]' >root/etc/cloud/cloud.cfg.d/90_dpkg.cfg
for unit in apt-daily.timer apt-daily-upgrade.timer; do ln -s /dev/null "root/etc/systemd/system/$unit"; done
isolated systemctl --root root enable systemd-networkd
# Under emulation, compiling the profiles of desktop programs would take most of a boot.
find root/etc/apparmor.d -maxdepth 1 -type f -delete

cp root/boot/vmlinuz-* kernel && cp root/boot/initrd.img-* initrd
mkdir -p root/boot/grub
cat >root/boot/grub/grub.cfg <<'CONFIG'
linux /vmlinuz root=LABEL=root ro console=ttyS0,115200 mitigations=off
initrd /initrd.img
boot
CONFIG
isolated chroot root grub-mkimage --format i386-pc --prefix '(hd0,msdos1)/boot/grub' --output /boot/grub/core.img \
  biosdisk part_msdos ext2 normal linux boot
cat root/usr/lib/grub/i386-pc/boot.img root/boot/grub/core.img >root/draft.img
truncate --size 2049M root/draft.img
echo 'start=2048, type=83, bootable' | isolated chroot root sfdisk --quiet --wipe never /draft.img
mv root/draft.img .
mke2fs -qF -t ext4 -L root -E offset=$((2048 * 512)) -d root draft.img 2G
LD_LIBRARY_PATH=hypervisor/usr/lib/x86_64-linux-gnu hypervisor/usr/bin/qemu-img convert -O qcow2 draft.img draft.qcow2
mv draft.qcow2 debian.qcow2
rm -r root draft.img
