//! What would keep a new machine from working, with the fix.
//!
//! Only a machine that has yet to start its components is held to these. One that runs is never
//! stopped for them.

use std::io;

use jiff::SignedDuration;
use procfs::KernelVersion;

use crate::layout::Layout;

/// kube-proxy's nftables mode needs it.
const OLDEST_KERNEL: (u8, u8) = (5, 13);
/// From this one on, a tmpfs can be kept out of swap.
const KERNEL_WITH_NOSWAP: (u8, u8) = (6, 4);
/// Certificates are valid from this long before they are signed.
const LARGEST_SKEW: SignedDuration = SignedDuration::from_mins(5);

#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error(
        "its kernel is {0}, and kube-proxy needs 5.13 or later; use a newer image, or upgrade the kernel"
    )]
    OldKernel(String),
    #[error(
        "swap is on, and without cgroup v2 and Linux 6.4 pods' Secrets would be written to it; \
         run `swapoff -a` and remove it from /etc/fstab, or set the pool's node.kubelet.failSwapOn to false"
    )]
    Swap,
    #[error(
        "its clock is {minutes} minutes {side} the manager's; turn on NTP on both, with `timedatectl set-ntp true`"
    )]
    Clock { minutes: i64, side: &'static str },
    #[error(transparent)]
    Unreadable(#[from] io::Error),
}

pub fn check_kernel_and_swap(
    layout: &Layout,
    runs_proxy: bool,
    accepts_swap: bool,
) -> Result<(), Unfit> {
    let release = fs_err::read_to_string(layout.path("/proc/sys/kernel/osrelease"))?;
    let kernel = KernelVersion::from_str(release.trim()).map_err(io::Error::other)?;
    let kernel = (kernel.major, kernel.minor);
    if runs_proxy && kernel < OLDEST_KERNEL {
        return Err(Unfit::OldKernel(release.trim().to_owned()));
    }
    let swaps = stockman_disk::optional(fs_err::read_to_string(layout.path("/proc/swaps")))?;
    // Its first line is a heading, and zram is memory.
    let swaps_to_disk =
        swaps.unwrap_or_default().lines().skip(1).any(|swap| !swap.starts_with("/dev/zram"));
    let keeps_pods_off_swap =
        kernel >= KERNEL_WITH_NOSWAP && layout.path("/sys/fs/cgroup/cgroup.controllers").exists();
    if swaps_to_disk && !keeps_pods_off_swap && !accepts_swap {
        return Err(Unfit::Swap);
    }
    Ok(())
}

/// `ahead` is by how much this machine's clock is ahead of the manager's.
pub fn check_clock(ahead: SignedDuration) -> Result<(), Unfit> {
    if ahead.abs() <= LARGEST_SKEW {
        return Ok(());
    }
    let side = if ahead.is_positive() { "ahead of" } else { "behind" };
    Err(Unfit::Clock { minutes: ahead.abs().as_mins(), side })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::SimulatedMachine;

    #[test]
    fn an_old_kernel_is_refused_and_so_is_swap_that_would_hold_secrets() {
        let machine = SimulatedMachine::new();
        let verdict = |kernel: &str, swaps: &str, accepts_swap| {
            machine.write("/proc/sys/kernel/osrelease", kernel);
            machine.write("/proc/swaps", &format!("Filename Type\n{swaps}"));
            let checked = check_kernel_and_swap(&machine.layout, true, accepts_swap);
            checked.map_or_else(|unfit| unfit.to_string(), |()| "fit".to_owned())
        };
        assert!(
            verdict("5.12.19-amd64\n", "", false).starts_with("its kernel is 5.12.19-amd64, and")
        );
        assert_eq!(verdict("5.13.0\n", "/dev/zram0 partition\n", false), "fit");
        let file = "/swap.img file\n";
        assert!(verdict("6.12.57+deb13-cloud-amd64\n", file, false).starts_with("swap is on"));
        machine.write("/sys/fs/cgroup/cgroup.controllers", "memory");
        assert_eq!(verdict("6.4.0", file, false), "fit");
        assert!(verdict("6.3.9", file, false).starts_with("swap is on"));
        assert_eq!(verdict("6.3.9", file, true), "fit");
    }

    #[test]
    fn a_clock_may_be_five_minutes_off() {
        assert!(check_clock(SignedDuration::from_mins(-5)).is_ok());
        for (minutes, expected) in [(6, "6 minutes ahead of the"), (-90, "90 minutes behind the")] {
            let unfit = check_clock(SignedDuration::from_mins(minutes)).unwrap_err();
            assert!(unfit.to_string().contains(expected), "{unfit}");
        }
    }
}
