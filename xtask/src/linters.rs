//! Lints the shell, Python and JavaScript in the working tree.

use std::{path::Path, process::Command};

use anyhow::{Result, ensure};

use crate::{process::run, tools, workspace};

pub fn run_all() -> Result<()> {
    tools::install_linters()?;
    let files = workspace::files(Path::new("."))?;
    let ending_in = |extension: &'static str| {
        files.iter().filter(move |file| file.extension().is_some_and(|found| found == extension))
    };
    let results = [
        run(Command::new("shellcheck").arg(".ci/run").args(ending_in("sh"))),
        run(Command::new(tools::RUFF).args(["check", "--no-cache", "tests"])),
        run(Command::new(tools::RUFF).args(["format", "--no-cache", "--check", "tests"])),
        run(Command::new("tests/console/node_modules/.bin/eslint")
            .args(["--config", "tests/console/eslint.config.js"])
            .args(ending_in("js"))),
    ];
    let failures: Vec<String> =
        results.into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
