//! Builds what a release is packed around.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::process::{built, cache, cargo, run};

/// The release that wrote the oldest formats of the home, the store and backups.
const EARLIER: &str = "9a556a4";

/// Builds the static, fully optimised binary that users install.
pub fn build_binary() -> Result<PathBuf> {
    // Only the last step differs from the benchmarks' build, so all else is shared with it.
    let mut build = cargo();
    build.args(["rustc", "--profile=optimised", "--locked", "-p=stockman", "--bin=stockman"]);
    run(build.args(["--", "-C", "target-feature=+crt-static"]))?;
    built("../optimised/stockman")
}

pub fn make() -> Result<()> {
    let binary = build_binary()?;
    run(Command::new("deploy/dist.sh").arg(binary).args(["target/dist-cache", "target/dist"]))
}

/// It runs an older etcd and containerd, which the cache then holds beside today's.
pub fn install_earlier_release() -> Result<()> {
    build_earlier_release()?;
    let fetch = ["--home", "/nonexistent", "artifacts", "fetch", "--cache"];
    run(Command::new("target/earlier/stockman").args(fetch).arg(cache()?))
}

fn build_earlier_release() -> Result<()> {
    let marker = Path::new("target/earlier/commit");
    if std::fs::read_to_string(marker).is_ok_and(|commit| commit == EARLIER) {
        return Ok(());
    }
    let script = r#"rm -rf target/earlier && mkdir -p target/earlier/source &&
        git archive "$0" | tar -xC target/earlier/source"#;
    run(Command::new("sh").args(["-c", script, EARLIER]))?;
    run(cargo().args(["build", "--locked"]).current_dir("target/earlier/source"))?;
    std::fs::rename("target/earlier/source/target/debug/stockman", "target/earlier/stockman")?;
    Ok(std::fs::write(marker, EARLIER)?)
}
