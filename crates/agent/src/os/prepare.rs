//! What a server's kernel has to be told at each boot.

use std::{
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    process::Stdio,
};

use tokio::process::Command;

use crate::layout::Layout;

/// Nothing else loads these before they are needed. Without the first, no `net.netfilter` sysctl
/// exists, and kube-proxy exits.
const MODULES: [&str; 2] = ["nf_conntrack", "overlay"];
/// Plugins that put pods on a bridge need it for Services. The built-in network has no bridge.
const MODULE_FOR_OTHER_NETWORKS: &str = "br_netfilter";

/// A module that cannot be loaded may be built in, so that is only logged. Whatever needs it fails
/// in its own words.
pub async fn load_modules(layout: &Layout, built_in_network: bool) {
    let wanted =
        MODULES.into_iter().chain((!built_in_network).then_some(MODULE_FOR_OTHER_NETWORKS));
    for module in wanted.filter(|module| !layout.path("/sys/module").join(module).exists()) {
        let mut modprobe = Command::new(layout.path("/sbin/modprobe"));
        let cause = match modprobe.arg(module).stdin(Stdio::null()).output().await {
            Ok(output) if output.status.success() => continue,
            Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            Err(error) => error.to_string(),
        };
        tracing::warn!("cannot load the kernel module {module}: {cause}");
    }
}

/// Every component inherits this from the agent, and containerd gives each pod a score of its own.
/// So a pod is killed first when memory runs out.
pub fn protect_from_oom_killer(layout: &Layout) -> io::Result<()> {
    fs_err::write(layout.path("/proc/self/oom_score_adj"), "-999")
}

/// A provider can show the console of a machine whose agent never reaches the manager.
pub fn tell_console(layout: &Layout, line: &str) -> io::Result<()> {
    let flags = nix::libc::O_NOCTTY | nix::libc::O_NONBLOCK;
    let mut options = std::fs::OpenOptions::new();
    let mut console = options.append(true).custom_flags(flags).open(layout.path("/dev/console"))?;
    writeln!(console, "\nStockman's agent: {line}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::SimulatedMachine;

    #[tokio::test]
    async fn the_modules_that_are_missing_are_loaded_though_one_fails() {
        let machine = SimulatedMachine::new();
        machine.write_script("/sbin/modprobe", r#"echo $1 >> "$0.calls"; exit 1"#);
        machine.write("/sys/module/overlay/refcnt", "0");
        load_modules(&machine.layout, true).await;
        load_modules(&machine.layout, false).await;
        assert_eq!(
            machine.read("/sbin/modprobe.calls"),
            "nf_conntrack\nnf_conntrack\nbr_netfilter\n"
        );
    }
}
