//! The grammar of upgrades, rotations, backups, restores and detaching.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use jiff::SignedDuration;
use stockman_api::BackupName;

use super::common::{Confirm, Data, Namespace, Recursion, WaitLimit};

#[derive(Args)]
pub struct OneCluster {
    /// Needed only where there are several
    #[arg(value_name = "CLUSTER", id = "cluster")]
    pub name: Option<String>,
    #[command(flatten)]
    pub namespace: Namespace,
}

#[derive(Args)]
pub struct Upgrade {
    #[command(flatten)]
    pub cluster: OneCluster,
    /// A release in the catalogue, like 1.34 or 1.34.3
    #[arg(long, value_name = "VERSION", required_unless_present = "list")]
    pub to: Option<String>,
    /// List the releases that the cluster can upgrade to
    #[arg(short, long, conflicts_with_all = ["to", "wait"])]
    pub list: bool,
    #[arg(short, long, requires = "list")]
    pub output: Option<Data>,
    /// Go ahead whatever the checks before an upgrade find
    #[arg(long, conflicts_with = "list")]
    pub skip_checks: bool,
    /// Wait until the control plane and the pools run it
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub wait_limit: WaitLimit,
}

#[derive(Args)]
pub struct Hibernation {
    #[command(flatten)]
    pub cluster: OneCluster,
    /// Wait until it is done
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub wait_limit: WaitLimit,
}

#[derive(Args)]
pub struct Rotate {
    #[command(flatten)]
    pub cluster: OneCluster,
    /// Rotate the service-account and encryption keys, and not the authorities
    #[arg(long)]
    pub keys: bool,
    /// Rotate the manager's and the store's own authorities and keys. The manager restarts
    #[arg(long, conflicts_with_all = ["cluster", "namespace", "keys", "overlap"])]
    pub manager: bool,
    /// End every earlier credential, and replace every machine. With --manager, of every cluster too
    #[arg(long, conflicts_with_all = ["keys", "overlap"])]
    pub leak: bool,
    /// How long earlier kubeconfigs, or with --keys tokens, stay valid. During a rotation, only this changes
    #[arg(long, value_name = "DURATION")]
    pub overlap: Option<SignedDuration>,
    #[command(flatten)]
    pub confirm: Confirm,
    /// Wait until only the overlap is left, or with none, until it is done
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub wait_limit: WaitLimit,
}

#[derive(Subcommand)]
pub enum Backup {
    /// Back up now: one cluster, the store, or by default all that the policy covers
    Create(BackupCreate),
    /// List the backups that each policy holds
    List {
        #[arg(short, long)]
        output: Option<Data>,
    },
    /// Start a scratch etcd from a backup, and read all of its volumes. By default, the latest of each
    Verify(BackupVerify),
    /// Print the key that opens every backup. Keep it away from this host
    Key {
        /// First replace it. The new key opens earlier backups too, and the old one opens no later one
        #[arg(long)]
        rotate: bool,
    },
}

#[derive(Args)]
pub struct BackupCreate {
    #[command(flatten)]
    pub cluster: OneCluster,
    /// Only the store
    #[arg(long, conflicts_with_all = ["cluster", "namespace"])]
    pub store: bool,
    /// [default: your own if you have one, or else the home's]
    #[arg(long)]
    pub policy: Option<String>,
}

#[derive(Args)]
pub struct BackupVerify {
    #[command(flatten)]
    pub chosen: BackupCreate,
    /// As `backup list` names it
    #[arg(long, conflicts_with_all = ["cluster", "namespace", "store"])]
    pub backup: Option<BackupName>,
}

#[derive(Subcommand)]
pub enum Restore {
    /// Take a cluster back to a backup, or bring back one that was deleted or lost
    Cluster(RestoreCluster),
    /// Fill a new home from a backup, show what it would take over, and ask
    Store(RestoreStore),
}

#[derive(Args)]
pub struct RestoreCluster {
    #[command(flatten)]
    pub cluster: OneCluster,
    /// As `backup list` names it [default: the latest]
    #[arg(long)]
    pub backup: Option<BackupName>,
    /// [default: your own if you have one, or else the home's]
    #[arg(long)]
    pub policy: Option<String>,
    /// Make a new cluster of this name, with its own keys and endpoint, and change no other
    #[arg(long = "as", value_name = "NEW", id = "copy")]
    pub copy: Option<String>,
    /// The copy's own load balancer, on a Site that needs one
    #[arg(long, value_name = "HOST", requires = "copy")]
    pub endpoint: Option<String>,
    /// Restore only this one of the cluster's own namespaces, with its volumes
    #[arg(long, value_name = "NS", conflicts_with = "copy")]
    pub only_namespace: Option<String>,
    /// Leave the data of the volumes that still exist as it is
    #[arg(long, conflicts_with_all = ["copy", "only_namespace"])]
    pub keep_volumes: bool,
    /// For another home's backups: their BackupPolicy, with its Secret. This home gets both
    #[arg(short = 'f', long = "filename", value_name = "FILE", requires = "key", conflicts_with_all = ["policy", "only_namespace"])]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub recursion: Recursion,
    /// A file with what `backup key` printed in that home
    #[arg(long, value_name = "FILE", requires = "files")]
    pub key: Option<PathBuf>,
    #[command(flatten)]
    pub confirm: Confirm,
    #[command(flatten)]
    pub wait_limit: WaitLimit,
}

#[derive(Args)]
pub struct RestoreStore {
    /// The BackupPolicy, with its Secret. Leave it out to continue with a home that is already restored
    #[arg(short = 'f', long = "filename", value_name = "FILE", requires = "key")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub recursion: Recursion,
    /// A file with what `backup key` printed
    #[arg(long, value_name = "FILE", requires = "files")]
    pub key: Option<PathBuf>,
    /// [default: the latest]
    #[arg(long, requires = "files")]
    pub backup: Option<BackupName>,
    /// Also delete the instances that were made after the backup
    #[arg(long)]
    pub delete_unknown: bool,
    #[command(flatten)]
    pub confirm: Confirm,
}

#[derive(Args)]
pub struct Detach {
    #[command(flatten)]
    pub cluster: OneCluster,
    /// A new folder, for the cluster's keys, a kubeconfig and its configuration
    #[arg(long, value_name = "DIR")]
    pub to: PathBuf,
    #[command(flatten)]
    pub confirm: Confirm,
    #[command(flatten)]
    pub wait_limit: WaitLimit,
}
