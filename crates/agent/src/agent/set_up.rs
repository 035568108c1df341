//! What a pool asks of the machine itself: sysctls, SSH keys, and the first boot's files and commands.

use std::{os::unix::fs::PermissionsExt, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use stockman_api::{
    BootSettings,
    agent::{ResolvedProxyAndRegistries, WorkerConfig},
};
use stockman_disk as disk;
use tokio::process::Command;

use super::{LOG_DIR, state_file};
use crate::supervisor::logs;

const LONGEST_COMMAND: Duration = Duration::from_secs(30 * 60);
/// Ends each line of authorized_keys that is Stockman's to remove.
const KEY_MARK: &str = " stockman-managed";

/// The latest that the manager could give.
pub fn proxy_and_registries(role_config: &WorkerConfig) -> Result<ResolvedProxyAndRegistries> {
    let record = state_file("reach.json");
    role_config.proxy_and_registries.iter().try_for_each(|own| disk::write_json(&record, own))?;
    Ok(disk::read_json(&record)?.unwrap_or_default())
}

pub fn authorize(keys: &[String]) -> Result<()> {
    let file = Path::new("/root/.ssh/authorized_keys");
    let before = disk::optional(fs_err::read_to_string(file))?.unwrap_or_default();
    if keys.is_empty() && !before.contains(KEY_MARK) {
        return Ok(());
    }
    let others =
        before.lines().filter(|line| !line.ends_with(KEY_MARK)).map(|line| format!("{line}\n"));
    let all: String =
        others.chain(keys.iter().map(|key| format!("{}{KEY_MARK}\n", key.trim()))).collect();
    disk::create_dir(Path::new("/root/.ssh"), disk::PRIVATE)?;
    Ok(disk::write(file, all)?)
}

pub fn set_sysctls(settings: &BootSettings) -> Result<()> {
    for (name, value) in &settings.sysctls {
        let written = std::fs::write(Path::new("/proc/sys").join(name.replace('.', "/")), value);
        written.with_context(|| format!("cannot set sysctl {name}"))?;
    }
    Ok(())
}

/// A command that has succeeded does not run again, and one that failed is tried until it does.
pub async fn first_boot(settings: &BootSettings, variables: &[(&str, String)]) -> Result<()> {
    let (record, log) =
        (state_file("first-boot.json"), logs::path(Path::new(LOG_DIR), "first-boot"));
    let done: Option<usize> = disk::read_json(&record)?;
    if done.is_none() {
        for file in &settings.files {
            disk::write(Path::new(&file.path), &file.content)?;
            fs_err::set_permissions(
                &file.path,
                PermissionsExt::from_mode(file.permissions().unwrap_or(0o600)),
            )?;
        }
        disk::write_json(&record, &0)?;
    }
    for (index, script) in settings.commands.iter().enumerate().skip(done.unwrap_or(0)) {
        logs::rotate(&log);
        let mut command = Command::new("/bin/sh");
        command
            .args(["-ec", script])
            .envs(variables.iter().cloned())
            .current_dir("/")
            .kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(logs::open(&log)?).stderr(logs::open(&log)?);
        let ended = tokio::time::timeout(LONGEST_COMMAND, command.status()).await;
        let status = ended.with_context(|| format!("commands[{index}] takes too long"))??;
        ensure!(
            status.success(),
            "commands[{index}] ended with {status}: {}",
            logs::last_words(&log)
        );
        disk::write_json(&record, &(index + 1))?;
    }
    Ok(())
}
