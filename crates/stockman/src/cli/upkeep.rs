//! The grammar for looking after a manager.

use std::{net::SocketAddr, path::PathBuf};

use clap::{Args, ValueEnum};
use jiff::SignedDuration;
use stockman_api::TenantRole;

use super::common::Data;

#[derive(Args)]
#[command(next_help_heading = "For monitoring")]
pub struct Monitoring {
    /// Also serve /metrics, /healthz and /readyz here, in plain HTTP and to anyone
    #[arg(long, value_name = "ADDRESS:PORT", env = "STOCKMAN_METRICS_LISTEN")]
    pub metrics_listen: Option<SocketAddr>,
    #[arg(long, default_value = "text", value_name = "FORMAT", env = "STOCKMAN_LOG_FORMAT")]
    pub log_format: LogFormat,
}

#[derive(Args)]
#[command(next_help_heading = "For operators on other hosts")]
pub struct Remote {
    /// Also serve commands, the store and the console here
    #[arg(long, value_name = "ADDRESS:PORT", env = "STOCKMAN_REMOTE_LISTEN")]
    pub remote_listen: Option<SocketAddr>,
    /// How other hosts reach that [default: https://ADDRESS:PORT, or this host's name for 0.0.0.0]
    #[arg(long, value_name = "URL", env = "STOCKMAN_REMOTE_URL", requires = "remote_listen")]
    pub remote_url: Option<reqwest::Url>,
}

#[derive(Args)]
#[command(next_help_heading = "For operators' sign-in to the console")]
pub struct OperatorsOidc {
    /// An OpenID Connect provider
    #[arg(long, value_name = "URL", requires_all = ["oidc_client_id", "oidc_groups"])]
    pub oidc_issuer: Option<String>,
    /// The console's public client there
    #[arg(long, value_name = "ID", requires = "oidc_issuer")]
    pub oidc_client_id: Option<String>,
    /// Members of this group, in the claim `groups`, are operators. May be repeated
    #[arg(long = "oidc-group", value_name = "NAME", requires = "oidc_issuer")]
    pub oidc_groups: Vec<String>,
    /// The provider's certificate authority [default: this host's own roots]
    #[arg(long, value_name = "FILE", requires = "oidc_issuer")]
    pub oidc_ca: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct Console {
    /// Sign in as this tenant, with a new token [default: as the operator of the whole fleet]
    #[arg(long)]
    pub tenant: Option<String>,
    /// The tenant's role: viewer, editor or admin
    #[arg(long, default_value = "admin", requires = "tenant")]
    pub role: TenantRole,
    /// How long the sign-in lasts, from 1s to 24h
    #[arg(long, default_value = "8h", value_name = "DURATION")]
    pub ttl: SignedDuration,
}

#[derive(Args)]
pub struct Doctor {
    /// Also write a .tar.gz support bundle. It holds no secret
    #[arg(long, value_name = "FILE")]
    pub bundle: Option<PathBuf>,
    #[arg(short, long)]
    pub output: Option<Data>,
}
