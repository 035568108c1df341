//! The `stockman` command.

mod backups;
mod cli;
mod commands;
mod errors;
mod home;
mod manager;
mod manifests;
mod own_kubeconfig;
mod person;
mod plans;
mod progress;
mod session;
mod sudo;
mod support;
mod tables;
mod target;
mod terminal;
#[cfg(test)]
mod tests;
mod wait;

use std::{io, process::ExitCode};

use clap::FromArgMatches;
use stockman_agent::cni_plugin;
use stockman_providers::local::Helper;
use tokio::runtime::Builder;
use tracing_subscriber::{filter::Targets, prelude::*};

use cli::{Cli, Command, LogFormat};
use terminal::note;

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|command| command == Helper::COMMAND) {
        return Helper::main();
    }
    if std::env::args_os().nth(1).is_some_and(|command| command == cni_plugin::COMMAND) {
        return cni_plugin::main();
    }
    let cli = Cli::from_arg_matches(&cli::grammar().get_matches()).unwrap_or_else(|e| e.exit());
    let error = match run(cli) {
        Ok(code) => return code,
        Err(error) => error,
    };
    // As when the output goes to `head`.
    if error
        .downcast_ref::<io::Error>()
        .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
    {
        note!("error: {}", errors::explain(&error));
    }
    ExitCode::FAILURE
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    stockman_pki::install_tls();
    match &cli.command {
        Command::Serve(args) => log(args.monitoring.log_format),
        Command::Agent => log(LogFormat::Text),
        _ => {}
    }
    let is_manager = matches!(cli.command, Command::Serve(_));
    let is_agent = matches!(cli.command, Command::Agent);
    let mut builder = if is_manager || is_agent {
        Builder::new_multi_thread()
    } else {
        Builder::new_current_thread()
    };
    // Its proxy and tunnels must not wait while its main thread hashes a download.
    if is_agent {
        builder.worker_threads(1);
    }
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(commands::run(cli));
    // A download or a wait for a lock must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn log(format: LogFormat) {
    // Libraries log each failed request, and Stockman says what matters about those itself.
    let ours = Targets::new().with_target("stockman", tracing::Level::INFO);
    // Otherwise a line that cannot be written, as on a full disk, is a panic in whatever logs it.
    let lines = tracing_subscriber::fmt().log_internal_errors(false);
    let lines = lines.with_target(false).with_writer(io::stderr);
    match format {
        LogFormat::Text => lines.finish().with(ours).init(),
        LogFormat::Json => lines.json().flatten_event(true).finish().with(ours).init(),
    }
    stockman_tasks::log_panics();
}
