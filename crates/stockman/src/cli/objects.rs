//! The grammar for reading and changing objects.

use std::path::PathBuf;

use clap::{ArgAction, Args, ValueEnum};
use stockman_api::MAX_REPLICAS;

use super::common::{Confirm, Data, Namespace, Recursion, WaitLimit};

/// What `plan` and `apply` both take, beside their files.
#[derive(Args)]
pub struct Sources {
    #[command(flatten)]
    pub recursion: Recursion,
    /// Also delete what these files have applied before, and no longer hold
    #[arg(long)]
    pub prune: bool,
    /// A name by which --prune knows these files [default: their git remote and path, or their full path]
    #[arg(long, value_name = "NAME")]
    pub set: Option<String>,
    #[command(flatten)]
    pub namespace: Namespace,
}

#[derive(Args)]
pub struct Apply {
    /// A YAML or JSON file, a folder of them, or `-`. With --plan, where its Secrets are now
    #[arg(short = 'f', long = "filename", value_name = "FILE", required_unless_present = "plan")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub sources: Sources,
    /// Do exactly what this file from `plan --out` says, or nothing if that has changed
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prune", "set", "namespace"])]
    pub plan: Option<PathBuf>,
    /// Wait until the objects are ready, and those that are pruned are gone
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub confirm: Confirm,
    #[command(flatten)]
    pub wait_limit: WaitLimit,
}

#[derive(Args)]
pub struct Selection {
    /// `KIND`, `KIND NAME...` or `KIND/NAME...`
    #[arg(value_name = "KIND[/NAME]", required_unless_present = "files", conflicts_with = "files")]
    pub words: Vec<String>,
    /// The objects in this file, folder or `-`
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub recursion: Recursion,
    #[command(flatten)]
    pub namespace: Namespace,
}

#[derive(Args)]
pub struct Plan {
    /// A YAML or JSON file, a folder of them, or `-`
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub sources: Sources,
    #[arg(short, long)]
    pub output: Option<PlanOutput>,
    /// Also save it, for `apply --plan`. The file holds no Secret's values
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum PlanOutput {
    Json,
    Yaml,
    /// For a comment on a merge request
    Markdown,
}

#[derive(Args)]
pub struct Why {
    #[command(flatten)]
    pub selection: Selection,
    #[arg(short, long)]
    pub output: Option<Data>,
}

#[derive(Args)]
pub struct Act {
    #[command(flatten)]
    pub selection: Selection,
    /// Wait until it is done
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub wait_limit: WaitLimit,
}

#[derive(Args)]
pub struct Convert {
    /// A YAML or JSON file, a folder of them, or `-`
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub recursion: Recursion,
}

#[derive(Args)]
pub struct Adopt {
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub confirm: Confirm,
    #[command(flatten)]
    pub wait_limit: WaitLimit,
}

#[derive(Args)]
pub struct Get {
    #[command(flatten)]
    pub selection: Selection,
    /// Only objects with these labels, such as stockman.dev/pool=workers
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
    #[arg(short, long)]
    pub output: Option<Output>,
    /// This is the default. It is accepted for compatibility with kubectl
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub all_namespaces: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Output {
    Json,
    Yaml,
    Wide,
    Name,
    /// A cluster's or a pool's spec in effect, and where each value comes from
    Effective,
    /// A cluster and its pools as one flat Anthos document
    Anthos,
}

#[derive(Args)]
pub struct Scale {
    #[command(flatten)]
    pub selection: Selection,
    #[arg(long, allow_negative_numbers = true, value_parser = clap::value_parser!(u32).range(0..=i64::from(MAX_REPLICAS)))]
    pub replicas: u32,
    /// Wait until the new size is reached
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub wait_limit: WaitLimit,
}

#[derive(Args)]
pub struct Delete {
    #[command(flatten)]
    pub selection: Selection,
    /// Take no last backup of a cluster, and erase all that it has. Also for one that is deleted already
    #[arg(long)]
    pub purge: bool,
    /// Take no last backup of a cluster, and keep its latest to bring it back from
    #[arg(long, conflicts_with = "purge")]
    pub use_latest_backup: bool,
    /// Wait until the objects are gone
    #[arg(long, default_value_t = true, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub wait: bool,
    #[command(flatten)]
    pub confirm: Confirm,
    #[command(flatten)]
    pub wait_limit: WaitLimit,
}
