//! What the components' settings depend on in the operating system.

use nix::sys::statvfs::{FsFlags, statvfs};

use crate::layout::Layout;

const UPSTREAM_RESOLV_CONF: &str = "/run/systemd/resolve/resolv.conf";
/// Where a kubelet with the `cgroupfs` driver keeps its pods, on cgroup v2 and on v1.
const CGROUPFS_PODS: [&str; 2] = ["/sys/fs/cgroup/kubepods", "/sys/fs/cgroup/memory/kubepods"];

#[derive(Clone, Copy, Default)]
pub struct OsFacts {
    /// The machine is a container, as `local` ones are and a host may be, so its kernel is not its own.
    pub is_confined: bool,
    /// It has a kernel of its own, and systemd.
    pub is_server: bool,
    /// A server whose pods already run under `cgroupfs` stays as it is until its next boot. Another
    /// driver would restart them all, and the kubelet would reject those that no longer fit.
    pub systemd_runs_pods: bool,
    /// With systemd-resolved, the usual file names a server on loopback, which no pod can reach.
    pub upstream_resolv_conf: Option<&'static str>,
}

impl OsFacts {
    pub fn read(layout: &Layout) -> Self {
        let exists = |path: &str| layout.path(path).exists();
        let sysctls = statvfs(&layout.path("/proc/sys"));
        let is_confined = sysctls.is_ok_and(|mount| mount.flags().contains(FsFlags::ST_RDONLY));
        let is_server = !is_confined && exists("/run/systemd/system");
        Self {
            is_confined,
            is_server,
            systemd_runs_pods: is_server && !CGROUPFS_PODS.into_iter().any(exists),
            upstream_resolv_conf: Some(UPSTREAM_RESOLV_CONF).filter(|file| exists(file)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::SimulatedMachine;

    #[test]
    fn the_cgroup_driver_never_changes_under_running_pods() {
        let machine = SimulatedMachine::new();
        let systemd_runs_pods = || OsFacts::read(&machine.layout).systemd_runs_pods;
        assert!(!systemd_runs_pods());
        machine.write("/run/systemd/system/a.service", "");
        machine.write("/sys/fs/cgroup/kubepods.slice/cgroup.procs", "");
        assert!(systemd_runs_pods());
        machine.write("/sys/fs/cgroup/kubepods/cgroup.procs", "");
        assert!(!systemd_runs_pods());
    }
}
