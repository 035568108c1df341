//! The README's two commands, as someone who has never run them would.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::process;

const COMMANDS: [&str; 2] = ["cargo run --release -- up", "cargo xtask test"];

pub fn run() -> Result<()> {
    let dir = tempfile::Builder::new().prefix("stockman-fresh.").tempdir_in("/var/tmp")?;
    let clone = dir.path().join("clone");
    process::run(Command::new("git").args(["clone", "--quiet", "."]).arg(&clone))?;
    let readme = std::fs::read_to_string(clone.join("README.md"))?;
    ensure!(
        COMMANDS.iter().all(|command| readme.contains(command)),
        "the README no longer gives {COMMANDS:?}"
    );

    let in_clone = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).current_dir(&clone).env_remove("CARGO_TARGET_DIR");
        process::run(
            shell
                .env("STOCKMAN_HOME", dir.path().join("home"))
                .env("STOCKMAN_CACHE", dir.path().join("cache")),
        )
    };
    let up = in_clone(COMMANDS[0]);
    if let Err(error) = in_clone("cargo run --release -- down --yes") {
        return Err(error.context(format!(
            "machines may still run from {}, which is kept",
            dir.keep().display()
        )));
    }
    up?;
    std::fs::remove_dir_all(dir.path().join("cache"))?;
    in_clone(COMMANDS[1])
}
