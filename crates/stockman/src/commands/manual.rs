//! `completions` and `man`.

use std::{io::Write, path::Path};

use anyhow::Result;
use clap_complete::Shell;

use crate::{cli::grammar, terminal::stdout};

pub fn completions(shell: Shell) -> Result<()> {
    // The generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut grammar(), "stockman", &mut script);
    Ok(stdout().write_all(&script)?)
}

pub fn man(folder: &Path) -> Result<()> {
    fs_err::create_dir_all(folder)?;
    Ok(clap_mangen::generate_to(grammar(), folder)?)
}
