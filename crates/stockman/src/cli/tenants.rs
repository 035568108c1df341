//! The grammar for serving tenants.

use std::{net::SocketAddr, path::PathBuf};

use clap::{Args, Subcommand};
use jiff::SignedDuration;
use stockman_api::TenantRole;

use super::common::Data;

#[derive(Args)]
#[command(next_help_heading = "For tenants on other hosts")]
pub struct Listen {
    /// Also serve the SECA and GKE On-Prem APIs and tenants' console here
    #[arg(long, value_name = "ADDRESS:PORT")]
    pub listen: Option<SocketAddr>,
    /// Your certificate for that address, with its chain [default: one from the manager's CA]
    #[arg(long, value_name = "FILE", requires_all = ["listen", "tls_key"])]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Token {
    /// Print a new bearer token. It is shown only once
    Create(TokenCreate),
    /// List the tokens that work
    List {
        #[arg(long)]
        tenant: Option<String>,
        #[arg(short, long)]
        output: Option<Data>,
    },
    /// Stop a token from working
    Revoke {
        /// As `token list` shows it
        id: String,
    },
}

#[derive(Args)]
pub struct TokenCreate {
    /// A SECA tenant and a GKE project. It is created if it is new
    #[arg(long)]
    pub tenant: String,
    /// Also admit the tenant to this Site. On `local`, that lets it become root on this host. May be
    /// repeated
    #[arg(long = "site", value_name = "NAME")]
    pub sites: Vec<String>,
    /// viewer, editor, workspace-admin, region-admin or admin
    #[arg(long, default_value = "admin")]
    pub role: TenantRole,
    /// Only in this SECA workspace. May be repeated
    #[arg(long = "workspace", value_name = "NAME")]
    pub workspaces: Vec<String>,
    /// Who it is for, in the audit log and in kubeconfigs
    #[arg(long)]
    pub subject: Option<String>,
    /// How long it works, from 1s to 8760h
    #[arg(long, default_value = "720h", value_name = "DURATION")]
    pub ttl: SignedDuration,
}
