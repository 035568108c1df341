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
