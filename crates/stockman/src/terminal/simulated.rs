//! Simulated streams. Each thread has its own, and so each test does.

use std::{
    cell::RefCell,
    io::{self, Write},
    thread::LocalKey,
};

use indicatif::ProgressDrawTarget;

thread_local! {
    static STDOUT: RefCell<Vec<u8>> = RefCell::default();
    static STDERR: RefCell<Vec<u8>> = RefCell::default();
    static TYPED: RefCell<Option<String>> = RefCell::default();
}

pub struct Stream(&'static LocalKey<RefCell<Vec<u8>>>);

impl Stream {
    /// Returns what was written since the last call.
    pub fn take_text(self) -> String {
        String::from_utf8(self.0.take()).unwrap()
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.with_borrow_mut(|written| written.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn stdout() -> Stream {
    Stream(&STDOUT)
}

pub fn stderr() -> Stream {
    Stream(&STDERR)
}

pub fn progress_target() -> ProgressDrawTarget {
    ProgressDrawTarget::hidden()
}

/// Makes standard input a terminal, at which the user answers the next question with `line`.
pub fn type_line(line: &str) {
    TYPED.set(Some(format!("{line}\n")));
}

pub fn is_interactive() -> bool {
    TYPED.with_borrow(Option::is_some)
}

pub fn read_line() -> io::Result<String> {
    // A terminal echoes the Enter key.
    writeln!(stderr())?;
    Ok(TYPED.take().unwrap_or_default())
}
