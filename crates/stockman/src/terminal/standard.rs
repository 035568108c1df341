//! The process's own streams.

use std::io::{self, IsTerminal};

use indicatif::ProgressDrawTarget;

pub use std::io::{stderr, stdout};

pub fn progress_target() -> ProgressDrawTarget {
    ProgressDrawTarget::stderr()
}

pub fn is_interactive() -> bool {
    io::stdin().is_terminal()
}

pub fn read_line() -> io::Result<String> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    Ok(line)
}
