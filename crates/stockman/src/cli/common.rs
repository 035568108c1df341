//! The flags that many commands share.

use clap::{Args, ValueEnum};
use jiff::SignedDuration;

#[derive(Args)]
pub struct Confirm {
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Args, Clone, Copy)]
pub struct WaitLimit {
    /// How long to wait. The operation continues after the timeout
    #[arg(long, default_value = "10m", value_name = "DURATION")]
    pub timeout: SignedDuration,
}

#[derive(Args)]
pub struct Namespace {
    /// Needed only where a name is not unique
    #[arg(short = 'n', long = "namespace", id = "namespace")]
    pub name: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Data {
    Json,
    Yaml,
}
