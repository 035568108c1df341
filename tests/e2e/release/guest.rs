//! A Debian under QEMU's software emulation, with systemd, only cgroup v2, and no network.

use super::*;

#[test]
#[ignore = "needs `cargo xtask dist` and the guest"]
fn the_systemd_unit_runs_a_pod_on_a_host_with_only_cgroup_v2() {
    let host = Host::new();
    host.run(&format!(
        r#"mkdir disk; cp {DIST}/stockman_*.deb "$REPO"/examples/{{demo,hello}}.yaml "$REPO"/tests/e2e/manifests/in-guest.sh disk
        tar xzf {DIST}/stockman-*-offline.tar.gz -C disk --strip-components 1 --wildcards '*/programs'
        mke2fs -q -t ext4 -d disk second.img 4G; rm -r disk
        guest=$REPO/target/guest
        export TMPDIR=$HOME LD_LIBRARY_PATH=$guest/hypervisor/usr/lib/x86_64-linux-gnu
        export QEMU_MODULE_DIR=$guest/hypervisor/usr/lib/x86_64-linux-gnu/qemu
        "$guest"/hypervisor/usr/bin/qemu-img create -q -f qcow2 -F qcow2 -b "$guest"/debian.qcow2 first.qcow2 16G
        timeout 50m "$guest"/hypervisor/usr/bin/qemu-system-x86_64 -L "$guest"/hypervisor/usr/share/qemu -L "$guest"/hypervisor/usr/share/seabios \
            -accel tcg -cpu Nehalem -smp 2 -m 6G -nodefaults -display none -no-reboot -serial file:guest.log \
            -drive file=first.qcow2,format=qcow2,if=virtio -drive file=second.img,format=raw,if=virtio \
            -kernel "$guest"/kernel -initrd "$guest"/initrd -append 'root=/dev/vda1 rw cloud-init=disabled systemd.mount-extra=/dev/vdb:/mnt console=ttyS0 quiet panic=-1 mitigations=off
                cgroup_no_v1=all systemd.run=/mnt/in-guest.sh systemd.run_success_action=poweroff-force systemd.run_failure_action=poweroff-force'"#
    ));
    assert_says(&host.run("cat guest.log"), &["hello from", "The guest has finished."]);
}
