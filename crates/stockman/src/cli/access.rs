//! The grammar for personal credentials.

use clap::{Args, Subcommand};
use jiff::SignedDuration;
use stockman_api::AccessRole;

use super::common::{Data, Namespace};

#[derive(Args)]
pub struct Kubeconfig {
    /// The cluster
    #[arg(required_unless_present_any = ["admin", "emergency"])]
    pub name: Option<String>,
    /// One for the store, with which kubectl manages clusters and pools
    #[arg(long, conflicts_with = "name")]
    pub admin: bool,
    /// Who it is for, in RBAC and in the audit log [default: your login name]
    #[arg(long)]
    pub user: Option<String>,
    /// view, edit or admin [default: admin]
    #[arg(long)]
    pub role: Option<AccessRole>,
    /// One that needs no manager and bypasses RBAC: for this control-plane machine, or with --admin for the store
    #[arg(long, conflicts_with_all = ["name", "user", "role"])]
    pub emergency: bool,
    /// How long it works, from 1m to 720h [default: 8h]
    #[arg(long, value_name = "DURATION")]
    pub ttl: Option<SignedDuration>,
    /// Add it as a context to your own kubeconfig, and print nothing [file: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, conflicts_with = "emergency")]
    pub merge: bool,
    #[command(flatten)]
    pub namespace: Namespace,
}

#[derive(Args)]
pub struct Shell {
    pub machine: String,
    /// A program and its arguments [default: a shell]
    #[arg(last = true)]
    pub command: Vec<String>,
    /// Give the command a terminal, as a shell gets
    #[arg(short, long)]
    pub tty: bool,
    #[command(flatten)]
    pub namespace: Namespace,
}

#[derive(Subcommand)]
pub enum Access {
    /// List the credentials that work
    List {
        #[arg(short, long)]
        output: Option<Data>,
    },
    /// End a credential, or all of a user's, with all that they have fetched
    Revoke {
        /// As `access list` shows it
        #[arg(required_unless_present = "user")]
        id: Option<String>,
        /// As `access list` shows them
        #[arg(long, conflicts_with = "id")]
        user: Option<String>,
    },
}
