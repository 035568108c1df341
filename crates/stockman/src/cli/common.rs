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

#[derive(Args, Clone, Copy, Default)]
pub struct Recursion {
    /// Read subfolders too. A folder that has manifests in one needs this, or --recursive=false
    #[arg(short = 'R', long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub recursive: Option<bool>,
}
