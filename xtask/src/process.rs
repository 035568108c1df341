//! Runs Cargo and other programs.

use std::{
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// The arguments with which `stockman` fills the cache with the releases that the tests run.
pub const FETCH: [&str; 6] = ["--home", "/nonexistent", "artifacts", "fetch", "1.33", "1.34"];

pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // These describe this program. Build scripts watch them, and would rebuild all that rests on them.
    for (name, _) in std::env::vars_os() {
        let starts_with = |start: &str| name.as_encoded_bytes().starts_with(start.as_bytes());
        if starts_with("CARGO_PKG_") || starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

pub fn as_root(program: &str) -> Command {
    if nix::unistd::geteuid().is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}

pub fn run(command: &mut Command) -> Result<()> {
    let status =
        command.status().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// Runs the command, and returns its standard output.
pub fn read(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// A path from the folder of debug builds, which holds this program.
pub fn built(path: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(path))
}

/// Builds a package's program of the same name, fully optimised.
pub fn optimised(package: &str) -> Result<PathBuf> {
    // Naming the product gives the dependencies its features, so that they are built only once.
    let mut build = cargo();
    build.args(["build", "--profile=optimised", "--locked", "--package=stockman"]);
    run(build.args(["--package", package, "--bin", package]))?;
    Ok(built("../optimised")?.join(package))
}

/// Builds the tests of a `cargo test` command, and returns their executables.
pub fn build_tests(cargo_test: &mut Command) -> Result<Vec<PathBuf>> {
    let messages = read(cargo_test.args(["--no-run", "--message-format=json-render-diagnostics"]))?;
    let mut tests = Vec::new();
    for line in messages.lines() {
        let message: Value = serde_json::from_str(line).unwrap_or_default();
        if message["profile"]["test"] == true
            && let Some(executable) = message["executable"].as_str()
        {
            tests.push(executable.into());
        }
    }
    Ok(tests)
}

/// The tests are given this folder outright, because root's idea of the user's cache is another.
pub fn cache() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let base = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    variable("STOCKMAN_CACHE").or(base.map(|base| base.join("stockman"))).context("HOME is not set")
}
