//! All that commands print and ask. In tests the streams are simulated, so a test can read them.

#[cfg(test)]
pub mod simulated;
#[cfg(not(test))]
mod standard;

use std::io::{self, Write};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::cli::Data;
#[cfg(test)]
pub use simulated::{is_interactive, progress_target, read_line, stderr, stdout};
#[cfg(not(test))]
pub use standard::{is_interactive, progress_target, read_line, stderr, stdout};

/// Like `println!`, except that a closed pipe is an error and not a panic.
macro_rules! say {
    ($($arg:tt)*) => { $crate::terminal::print_line(format_args!($($arg)*)) };
}

/// Like `eprintln!`, except that a line which cannot be written is dropped and is not a panic.
macro_rules! note {
    ($($arg:tt)*) => { $crate::terminal::print_note(format_args!($($arg)*)) };
}

pub(crate) use {note, say};

pub fn print_line(line: std::fmt::Arguments) -> io::Result<()> {
    writeln!(stdout(), "{line}")
}

pub fn print_note(line: std::fmt::Arguments) {
    // In the manager this is its log, which may be on a full disk.
    writeln!(stderr(), "{line}").ok();
}

pub fn print_data(value: &Value, format: Data) -> Result<()> {
    let text = match format {
        Data::Json => serde_json::to_string_pretty(value)?,
        Data::Yaml => serde_saphyr::to_string(value)?,
    };
    Ok(say!("{}", text.trim_end())?)
}

/// Replaces control characters, since text from users may hold tabs or a terminal's escape codes.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Fails unless the user types the whole word "yes", since what follows cannot be undone.
pub fn confirm() -> Result<()> {
    write!(stderr(), "Type yes to go on: ")?;
    ensure!(
        read_line()?.trim().eq_ignore_ascii_case("yes"),
        "nothing was deleted or changed; answer yes, or pass --yes"
    );
    Ok(())
}
