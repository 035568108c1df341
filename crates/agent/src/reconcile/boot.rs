//! What a pool asks of the machine itself: sysctls, SSH keys, and the first boot's files and commands.

use std::{io, os::unix::fs::PermissionsExt, process::Stdio, time::Duration};

use stockman_api::{
    BootSettings,
    agent::{ResolvedProxyAndRegistries, WorkerConfig},
};
use stockman_disk as disk;
use stockman_supervisor::logs;
use tokio::process::Command;

use crate::{
    error::{Error, Result},
    layout::Layout,
};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// Ends each line of authorized_keys that is Stockman's to remove.
const KEY_MARK: &str = " stockman-managed";
const PROXY_AND_REGISTRIES_FILE: &str = "reach.json";
/// It appears once the files are written, and counts the commands that have succeeded.
const FIRST_BOOT_FILE: &str = "first-boot.json";

/// The manager leaves these out while they are invalid, and the machine then keeps the last it had.
pub fn latest_proxy_and_registries(
    layout: &Layout,
    role_config: &WorkerConfig,
) -> io::Result<ResolvedProxyAndRegistries> {
    let record = layout.state_file(PROXY_AND_REGISTRIES_FILE);
    if let Some(resolved) = &role_config.proxy_and_registries {
        disk::write_json(&record, resolved)?;
    }
    Ok(disk::read_json(&record)?.unwrap_or_default())
}

/// Keys that someone else has put there stay.
pub fn authorize_ssh_keys(layout: &Layout, keys: &[String]) -> io::Result<()> {
    let folder = layout.path("/root/.ssh");
    let file = folder.join("authorized_keys");
    let before = disk::optional(fs_err::read_to_string(&file))?.unwrap_or_default();
    if keys.is_empty() && !before.contains(KEY_MARK) {
        return Ok(());
    }
    let others = before.lines().filter(|line| !line.ends_with(KEY_MARK));
    let others = others.map(|line| format!("{line}\n"));
    let managed = keys.iter().map(|key| format!("{}{KEY_MARK}\n", key.trim()));
    disk::create_dir(&folder, disk::PRIVATE)?;
    disk::write(&file, others.chain(managed).collect::<String>())
}

pub fn set_sysctls(layout: &Layout, settings: &BootSettings) -> Result<()> {
    for (name, value) in &settings.sysctls {
        let file = layout.path(format!("/proc/sys/{}", name.replace('.', "/")));
        std::fs::write(file, value)
            .map_err(|source| Error::Sysctl { name: name.clone(), source })?;
    }
    Ok(())
}

/// Without this file nft lists protocols by number. kube-proxy then takes its own rules for stale
/// ones whenever it reads them back, and deletes every Service's address.
pub fn ensure_protocols_file(layout: &Layout) -> io::Result<()> {
    let file = layout.path("/etc/protocols");
    if file.exists() {
        return Ok(());
    }
    disk::write(&file, "icmp 1 ICMP\ntcp 6 TCP\nudp 17 UDP\nsctp 132 SCTP\n")
}

/// A command that has succeeded does not run again, and one that failed is tried until it does.
pub async fn first_boot(
    layout: &Layout,
    settings: &BootSettings,
    variables: &[(&str, String)],
) -> Result<()> {
    let record = layout.state_file(FIRST_BOOT_FILE);
    let succeeded: Option<usize> = disk::read_json(&record)?;
    if succeeded.is_none() {
        for file in &settings.files {
            let path = layout.path(&file.path);
            disk::write(&path, &file.content)?;
            let mode = file.permissions().unwrap_or(0o600);
            fs_err::set_permissions(&path, PermissionsExt::from_mode(mode))?;
        }
        disk::write_json(&record, &0)?;
    }
    let log = layout.log("first-boot");
    for (index, script) in settings.commands.iter().enumerate().skip(succeeded.unwrap_or(0)) {
        logs::rotate(&log);
        let mut command = Command::new("/bin/sh");
        command.args(["-ec", script]).envs(variables.iter().cloned()).current_dir(&layout.root);
        command.stdin(Stdio::null()).stdout(logs::open(&log)?).stderr(logs::open(&log)?);
        let ended =
            tokio::time::timeout(COMMAND_TIMEOUT, command.kill_on_drop(true).status()).await;
        let status = ended.or(Err(Error::BootCommandTimedOut(index)))??;
        if !status.success() {
            return Err(Error::BootCommandFailed {
                index,
                status,
                last_line: logs::last_line(&log),
            });
        }
        disk::write_json(&record, &(index + 1))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::testing::{SimulatedMachine, worker_role};

    #[test]
    fn only_stockmans_own_ssh_keys_are_replaced() {
        const FILE: &str = "/root/.ssh/authorized_keys";
        let machine = SimulatedMachine::new();
        authorize_ssh_keys(&machine.layout, &[]).unwrap();
        assert!(!machine.layout.path(FILE).exists());
        machine.write(FILE, "owner\nold stockman-managed\n");
        authorize_ssh_keys(&machine.layout, &["new\n".to_owned()]).unwrap();
        assert_eq!(machine.read(FILE), "owner\nnew stockman-managed\n");
        authorize_ssh_keys(&machine.layout, &[]).unwrap();
        assert_eq!(machine.read(FILE), "owner\n");
    }

    #[test]
    fn settings_that_the_manager_leaves_out_are_kept() {
        let machine = SimulatedMachine::new();
        let mut node_config = machine.worker();
        let role_config = worker_role(&mut node_config);
        let mut resolved = ResolvedProxyAndRegistries::default();
        resolved.settings.ssh_keys = vec!["key".to_owned()];
        for given in [Some(Box::new(resolved.clone())), None] {
            role_config.proxy_and_registries = given;
            assert_eq!(
                latest_proxy_and_registries(&machine.layout, role_config).unwrap(),
                resolved
            );
        }
    }

    #[test]
    fn a_sysctl_that_the_kernel_lacks_is_named() {
        let machine = SimulatedMachine::new();
        let sysctls = json!({ "sysctls": { "net.ipv4.tcp_syncookies": "1", "vm.absent": "1" } });
        let error = set_sysctls(&machine.layout, &from_value(sysctls).unwrap()).unwrap_err();
        assert!(error.to_string().starts_with("cannot set sysctl vm.absent: No such file"));
        assert_eq!(machine.read("/proc/sys/net/ipv4/tcp_syncookies"), "1");
    }

    #[tokio::test]
    async fn the_first_boot_resumes_at_the_command_that_failed() {
        let machine = SimulatedMachine::new();
        let settings = json!({
            "files": [{ "path": "/etc/motd", "content": "first\n", "mode": "0644" }],
            "commands": ["echo $WORD >> etc/motd", "echo not yet; test -e go; echo last >> etc/motd"],
        });
        let settings = from_value(settings).unwrap();
        let variables = [("WORD", "once".to_owned())];
        let error = first_boot(&machine.layout, &settings, &variables).await.unwrap_err();
        assert_eq!(error.to_string(), "commands[1] ended with exit status: 1: not yet");
        machine.write("/go", "");
        first_boot(&machine.layout, &settings, &variables).await.unwrap();
        first_boot(&machine.layout, &settings, &variables).await.unwrap();
        assert_eq!(machine.read("/etc/motd"), "first\nonce\nlast\n");
        let permissions = machine.layout.path("/etc/motd").metadata().unwrap().permissions();
        assert_eq!(permissions.mode() & 0o777, 0o644);
    }
}
