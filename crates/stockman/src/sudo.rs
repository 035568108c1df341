//! Runs the steps that need root through sudo, and nothing else.

use std::process::{Command, Stdio};

use anyhow::{Result, bail};

use crate::{home::Home, terminal::note};

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// This program again, on the same home and cache.
pub fn stockman(home: &Home) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("--home").arg(home.dir()).arg("--cache").arg(home.cache.root());
    Ok(command)
}

/// Runs `stockman ARGS` as root. If that fails it has said why, and this process exits the same way.
pub fn run(home: &Home, why: &str, args: &[String]) -> Result<()> {
    let mut command = stockman(home)?;
    command.args(args);
    let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).collect();
    let quiet = Command::new("sudo")
        .args(["-n", "true"])
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .status();
    let allowed = match quiet {
        Ok(status) if status.success() => true,
        Ok(_) => {
            note!("{why} needs root, so sudo will ask for your password.");
            Command::new("sudo").arg("-v").status()?.success()
        }
        Err(_) => false,
    };
    if !allowed {
        let quoted: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
        let line = shlex::try_join(quoted.iter().map(AsRef::as_ref))?;
        bail!(
            "{why} needs root, and sudo did not give it; run this as root, then try again:\n  {line}"
        );
    }
    let status = Command::new("sudo").arg("--").args(words).status()?;
    if !status.success() {
        std::process::exit(status.code().unwrap_or(1));
    }
    Ok(())
}

/// Returns the login name of whoever runs this command, for the audit log.
pub fn person() -> String {
    let uid = nix::unistd::getuid();
    let before_sudo = std::env::var("SUDO_USER").ok().filter(|name| is_root() && !name.is_empty());
    let own = || Some(nix::unistd::User::from_uid(uid).ok()??.name);
    before_sudo.or_else(own).unwrap_or_else(|| uid.to_string())
}
