//! Builds what a release is packed around.

use std::{path::Path, process::Command};

use anyhow::Result;

use crate::{cargo, run};

/// The oldest commit whose homes are tested to open.
const EARLIER: &str = "5322132";

pub fn make() -> Result<()> {
    // Only the last step differs from an ordinary release build, so all else is shared with it.
    let mut build = cargo();
    build.args(["rustc", "--release", "--locked", "--package=stockman", "--bin=stockman"]);
    run(build.args(["--", "-C", "target-feature=+crt-static"]))?;
    let binary = std::env::current_exe()?.with_file_name("../release/stockman");
    run(Command::new("deploy/dist.sh").arg(binary).args(["target/dist-cache", "target/dist"]))
}

pub fn build_earlier_release() -> Result<()> {
    if Path::new("target/earlier/stockman").exists() {
        return Ok(());
    }
    let script =
        r#"mkdir -p target/earlier/source && git archive "$0" | tar -xC target/earlier/source"#;
    run(Command::new("sh").args(["-c", script, EARLIER]))?;
    run(cargo().args(["build", "--locked"]).current_dir("target/earlier/source"))?;
    Ok(std::fs::rename("target/earlier/source/target/debug/stockman", "target/earlier/stockman")?)
}
