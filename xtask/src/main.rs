//! The project's chores: `cargo xtask --help`.

mod bench;
mod dist;
mod fresh;
mod tools;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;

const EVERYTHING: &[&str] = &["--workspace", "--all-targets", "--locked"];
const OPTIMISED_SCENARIOS: &[&str] = &["--release", "--test=e2e", "--locked"];
const FETCH: [&str; 4] = ["--home", "/nonexistent", "artifacts", "fetch"];
const SLOW_SUITES: [&str; 8] =
    ["apps", "clients", "console", "devices", "drills", "providers", "references", "release"];

#[derive(Parser)]
enum Task {
    /// Install what the tests need, then run them all, or those whose names hold FILTER.
    /// `providers` runs the clouds' slow ones instead, against peers
    Test { filter: Option<String> },
    /// Run real applications: volumes, load balancers, add-ons, settings, IPv6 and `detach`
    Apps { filter: Option<String> },
    /// Grow pools for pods that claim devices, on real nodes and under ResourceClasses
    Devices { filter: Option<String> },
    /// Take real control planes through failures, upgrades and restores
    Drills { filter: Option<String> },
    /// Run gcloud, generated clients and Schemathesis against the APIs, and grow a pool to 5,000
    Clients { filter: Option<String> },
    /// Work in the console with a real Chromium, and leave screenshots in target/screenshots
    Console,
    /// Make a release in target/dist: a tarball, a Debian package, an image, a chart, an offline bundle
    Dist,
    /// Make a release and install it in each way, follow the manual, and open an earlier release's home
    Release { filter: Option<String> },
    /// Hold the autoscaler against the real scheduler, and ResourceClasses against Kubernetes 1.30
    References { filter: Option<String> },
    /// Measure a release build against plain clients and scripts. Default: all but the soak
    Bench {
        #[arg(value_enum)]
        subjects: Vec<bench::Subject>,
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
        rounds: u32,
    },
    /// Run the planner and the controllers through simulated faults: many seeds, and one large fleet
    Simulate {
        #[arg(long, default_value_t = 100_000)]
        seeds: u64,
        /// The first seed. With any other, the fleet is left out
        #[arg(long, default_value_t = 0)]
        from: u64,
    },
    /// Run the README's two commands in a fresh clone of HEAD, with an empty cache
    Fresh,
}

fn main() -> Result<()> {
    std::env::set_current_dir(repository())?;
    match Task::parse() {
        Task::Test { filter: Some(filter) } if filter.starts_with("providers") => {
            run(Command::new("tests/peers/install.sh").arg("target/peers"))?;
            slow_suite("providers", EVERYTHING, Some(filter))
        }
        Task::Test { filter } => test(EVERYTHING, filter, &[]),
        Task::Apps { filter } => {
            tools::unpack("target/registry", "docker-registry", "docker-registry")?;
            slow_suite("apps", EVERYTHING, filter)
        }
        Task::Devices { filter } => slow_suite("devices", EVERYTHING, filter),
        Task::Drills { filter } => {
            tools::install_s3_server()?;
            dist::build_earlier_release()?;
            slow_suite("drills", EVERYTHING, filter)
        }
        Task::Clients { filter } => {
            tools::install_clients()?;
            slow_suite("clients", OPTIMISED_SCENARIOS, filter)
        }
        Task::Console => {
            tools::install_browser()?;
            slow_suite("console", EVERYTHING, None)
        }
        Task::Dist => dist::make(),
        Task::Release { filter } => {
            dist::make()?;
            dist::build_earlier_release()?;
            tools::install_guest()?;
            tools::unpack("target/promtool", "promtool", "prometheus")?;
            run(Command::new("tests/peers/install.sh").arg("target/peers"))?;
            slow_suite("release", EVERYTHING, filter)
        }
        Task::References { filter } => {
            tools::install_old_api_server()?;
            slow_suite("references", EVERYTHING, filter)
        }
        Task::Bench { subjects, rounds } => bench::run(subjects, rounds),
        Task::Simulate { seeds, from } => {
            let simulator = release("stockman-simulator")?;
            run(Command::new(&simulator).args([from, seeds].map(|number| number.to_string())))?;
            if from == 0 { run(Command::new(simulator).arg("fleet")) } else { Ok(()) }
        }
        Task::Fresh => fresh::run(),
    }
}

/// Builds every program, so that they share one build of their dependencies, and finds that one.
fn release(program: &str) -> Result<PathBuf> {
    let packages =
        ["stockman", "stockman-bench", "stockman-simulator"].map(|own| format!("-p={own}"));
    run(cargo().args(["build", "--release", "--locked", "--bins"]).args(packages))?;
    Ok(std::env::current_exe()?.with_file_name("../release").join(program))
}

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // These describe this program. Build scripts watch them, and would rebuild all that rests on them.
    for (name, _) in std::env::vars_os() {
        let is_own = |start: &str| name.as_encoded_bytes().starts_with(start.as_bytes());
        if is_own("CARGO_PKG_") || is_own("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

fn as_root(program: &str) -> Command {
    let mut command = Command::new(if is_root() { program } else { "sudo" });
    command.args((!is_root()).then_some(program));
    command
}

fn run(command: &mut Command) -> Result<()> {
    let status =
        command.status().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

/// Named outright, because root's idea of the user's cache is another folder.
fn cache() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let base = variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    variable("STOCKMAN_CACHE").or(base.map(|base| base.join("stockman"))).context("HOME is not set")
}

fn slow_suite(name: &str, targets: &[&str], filter: Option<String>) -> Result<()> {
    let others =
        SLOW_SUITES.iter().filter(|own| **own != name).map(|own| format!("--skip={own}::"));
    let options = ["--ignored", "--test-threads=1", "--nocapture"].map(String::from);
    test(targets, filter, &options.into_iter().chain(others).collect::<Vec<_>>())
}

fn test(targets: &[&str], filter: Option<String>, options: &[String]) -> Result<()> {
    tools::install()?;
    run(cargo().arg("build").args(targets))?;
    let cache = cache()?;
    let binary = if targets.contains(&"--release") { "../release/stockman" } else { "stockman" };
    let binary = std::env::current_exe()?.with_file_name(binary);
    run(Command::new(binary).args(FETCH).arg("--cache").arg(&cache))?;

    let mut tests = cargo();
    tests.args(["test", "--no-fail-fast"]).args(targets).env("STOCKMAN_CACHE", &cache);
    if !is_root() {
        // The build stays the user's, and only the finished tests run as root.
        let runner =
            ["sudo".to_owned(), "env".to_owned(), format!("STOCKMAN_CACHE={}", cache.display())];
        tests
            .arg("--config")
            .arg(format!("target.'cfg(unix)'.runner = {}", serde_json::json!(runner)));
    }
    run(tests.args(filter).arg("--").args(options))
}
